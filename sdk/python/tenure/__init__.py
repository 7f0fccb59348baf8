"""Run commands and own what they start: nothing is left, and the record is true.

    with tenure.session("any text") as session:
        result = session.run("npm test", timeout=600)

`tenure.aio` has the same for asyncio.

PYTEST_DONT_REWRITE: without this word, pytest warns in a program that has imported the package before it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import aio
    from ._errors import (
        DeniedError,
        ExecutableNotFoundError,
        ExecutableTooOldError,
        FailedError,
        InternalError,
        TenureError,
        UnknownError,
        UnsupportedError,
        UsageError,
    )
    from ._job import Job
    from ._result import Result
    from ._service import Service
    from ._session import Session, session
else:

    def __getattr__(name):
        """Loads a name at its first use, because pytest imports this package in every run, for the plug-in."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name == "aio":
            return import_module(".aio", __name__)
        module = "_errors" if name.endswith("Error") else f"_{name.lower()}"
        globals()[name] = getattr(import_module(f".{module}", __name__), name)
        return globals()[name]

    def __dir__():
        return __all__


__all__ = [
    "DeniedError",
    "ExecutableNotFoundError",
    "ExecutableTooOldError",
    "FailedError",
    "InternalError",
    "Job",
    "Result",
    "Service",
    "Session",
    "TenureError",
    "UnknownError",
    "UnsupportedError",
    "UsageError",
    "aio",
    "session",
]
