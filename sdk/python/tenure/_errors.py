"""The errors, one for each `kind` that Tenure reports and three of the library's own."""

from __future__ import annotations

from typing import Any

Record = dict[str, Any]


class TenureError(Exception):
    """The base of all errors. `record` is that of the workload concerned, if there is one."""

    kind = "unknown"

    def __init__(self, message: str, record: Record | None = None) -> None:
        super().__init__(message)
        self.record = record


class FailedError(TenureError):
    """What was asked for did not work or was not found, a result was rejected, or processes have survived."""

    kind = "failed"


class UnknownError(TenureError):
    """The evidence is missing, as for a cleanup that is not proven."""

    kind = "unknown"


class DeniedError(TenureError):
    """It is not the caller's, or the session has ended."""

    kind = "denied"


class UsageError(TenureError):
    """An option or a file is wrong."""

    kind = "usage"


class InternalError(TenureError):
    """Tenure itself failed."""

    kind = "system"


class ExecutableNotFoundError(TenureError):
    """There is no `tenure` that can be run."""

    kind = "system"


class ExecutableTooOldError(TenureError):
    """The executable is older than the library."""

    kind = "system"


class UnsupportedError(TenureError):
    """The library does not work on this system."""

    kind = "system"


def error_from(reported: dict[str, str]) -> TenureError:
    """The exception for an error that Tenure has given as JSON. A kind from a later release counts as unknown."""
    for error_class in (FailedError, DeniedError, UsageError, InternalError):
        if error_class.kind == reported["kind"]:
            return error_class(reported["message"])
    return UnknownError(reported["message"])
