"""Copies a file to or from where a service runs. `task_for` makes a task that runs there."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress

from ._errors import FailedError, UnknownError, UsageError
from ._options import Command, Path
from ._result import Result
from ._task import Task

# The target may be the source itself, so it is replaced only by a whole copy.
RECEIVE = """draft=$0.$$.part; trap 'rm -f -- "$draft"' EXIT; trap 'exit 143' TERM
if [ -d "$0" ]; then echo "$0 is a folder" >&2; exit 1; fi
cat >"$draft" && [ $(wc -c <"$draft") -eq "$1" ] && mv -f -- "$draft" "$0"
"""


def require_copied(result: Result, what: str) -> None:
    if not result.ok:
        why = result.output.strip() or result.record["reason"] or result.outcome
        error_class = UnknownError if result.outcome == "unknown" else FailedError
        raise error_class(f"cannot {what}: {why}", result.record)


def upload(task_for: Callable[[Command], Task], source: Path, target: str) -> None:
    if not os.path.isfile(source) or not os.access(source, os.R_OK):
        raise UsageError(f"cannot upload {source}: it is no file that can be read")
    task = task_for(["sh", "-c", RECEIVE, target, str(os.path.getsize(source))])
    task.redirect("<", os.path.abspath(source))
    require_copied(task.run(), f"upload {source}")


def download(task_for: Callable[[Command], Task], source: str, target: Path) -> None:
    draft = f"{os.path.abspath(target)}.{os.urandom(4).hex()}.part"
    try:
        open(draft, "xb").close()
        task = task_for(["cat", "--", source])
        task.redirect(">", draft)
        require_copied(task.run(), f"download {source}")
        os.replace(draft, target)
    except OSError as error:
        raise UsageError(f"cannot write {target}: {error.strerror}") from error
    finally:
        with suppress(OSError):
            os.unlink(draft)
