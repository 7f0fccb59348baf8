"""Puts a process above pytest to which its orphans go, so that a daemon is still known as its descendant."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

import pytest

from .._errors import TenureError
from .._executable import find_executable

GUARDED = "TENURE_PYTEST_GUARDED"
PR_SET_CHILD_SUBREAPER, PR_GET_CHILD_SUBREAPER = 36, 37
# The check must not change how the tests run, so defaults that limit a command are lifted.
NO_DEFAULTS = ["--timeout=0", "--keep=none", "--memory=none", "--pids=none", "--cpus=none", "--private-ports=false"]


def guard_command() -> list[str]:
    """What to put before a command. The shell tells that command which PID its keeper has."""
    if not sys.platform.startswith("linux"):
        raise pytest.UsageError("--tenure-leaks needs Linux")
    try:
        executable = find_executable()
    except TenureError as error:
        raise pytest.UsageError(f"--tenure-leaks: {error}") from None
    mark = ["/bin/sh", "-c", f'{GUARDED}=$PPID exec "$@"', "pytest"]
    return [executable, "session", "run", "--quiet", *NO_DEFAULTS, "--", *mark]


def keeper() -> int | None:
    """The PID of this process's own keeper, if it has one. A pytest that a test starts has the variable too."""
    return os.getppid() if os.environ.get(GUARDED) == str(os.getppid()) else None


def is_the_whole_program() -> bool:
    """False under `pytest.main()` or a debugger, whose own code must not run twice."""
    frame = sys._getframe()
    callers = []
    while frame.f_back is not None:
        frame = frame.f_back
        callers.append(frame.f_globals.get("__name__", "").partition(".")[0])
    has_other_callers = any(name not in ("tenure", "pluggy", "_pytest", "__main__", "runpy") for name in callers)
    script = Path(sys.argv[0])
    is_pytest = script.name in ("pytest", "py.test") or script.parts[-2:] == ("pytest", "__main__.py")
    return is_pytest and not has_other_callers


def start_again_under_tenure() -> None:
    """Tenure takes over this PID, so nothing is left whichever of the two is killed."""
    if not sys.platform.startswith("linux") or keeper() is not None or not is_the_whole_program():
        return
    try:
        command = guard_command()
    except pytest.UsageError:
        # The check says so when it starts. An error here would be shown as one of the plug-in's own.
        return
    _, *arguments = Path("/proc/self/cmdline").read_bytes().split(b"\0")[:-1]
    sys.stdout.flush()
    # Python ignores these, and a signal that is ignored stays so in all that Tenure starts.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(command[0], [*command, sys.executable, *map(os.fsdecode, arguments)])


def adopt_orphans() -> Callable[[], None]:
    """For a pytest with no keeper: it takes its orphans itself. Returns the function that undoes that."""
    libc = ctypes.CDLL(None, use_errno=True)

    def prctl(option: int, value: object) -> None:
        if libc.prctl(option, value, *[ctypes.c_ulong(0)] * 3) != 0:
            raise pytest.UsageError(f"--tenure-leaks can't follow orphans here: {os.strerror(ctypes.get_errno())}")

    before = ctypes.c_int()
    prctl(PR_GET_CHILD_SUBREAPER, ctypes.byref(before))
    prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    return lambda: prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(before.value))
