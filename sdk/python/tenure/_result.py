"""What a task has come to."""

from __future__ import annotations

from dataclasses import dataclass, field

from ._errors import Record


def is_clean(record: Record) -> bool:
    cleanup = record.get("cleanup") or {}
    return cleanup.get("state") == "clean"


@dataclass(frozen=True)
class Result:
    """A command that fails or times out has a result too. All but the output is taken from `record`."""

    exit_code: int
    """Tenure's exit status as a shell shows it: the command's own, 124 for a timeout, or 128 plus a signal."""
    outcome: str
    """`succeeded`, `failed`, `timed_out` or another of the record's outcomes."""
    output: str
    """Stdout and stderr, merged."""
    truncated: bool
    """Whether the middle of the output was cut to fit `max_output`."""
    record: Record = field(repr=False)

    @property
    def ok(self) -> bool:
        """Whether the command has succeeded and its cleanup is proven."""
        return self.outcome == "succeeded" and is_clean(self.record)
