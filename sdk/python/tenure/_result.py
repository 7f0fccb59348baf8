"""What a task has come to."""

from __future__ import annotations

from dataclasses import dataclass, field

from ._errors import FailedError, Record, UnknownError


def is_clean(record: Record) -> bool:
    cleanup = record.get("cleanup") or {}
    return cleanup.get("state") == "clean"


def require_clean(record: Record, what: str, messages: str = "") -> None:
    if is_clean(record):
        return
    cleanup = record.get("cleanup") or {}
    lines = [f"it is not proven that all of {what} is gone"]
    if messages or record["reason"]:
        lines.append(messages or record["reason"])
    for survivor in cleanup.get("survivors", []):
        lines.append(f"still running: {survivor['command']} (pid {survivor['pid']})")
    error_class = FailedError if cleanup.get("state") == "survivors" else UnknownError
    raise error_class("\n".join(lines), record)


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
        """Whether the command has succeeded, its cleanup is proven, and Tenure has found nothing else wrong."""
        return self.outcome == "succeeded" and self.exit_code == 0 and is_clean(self.record)
