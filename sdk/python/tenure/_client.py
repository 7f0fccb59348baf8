"""Calls the executable within one session, and stops a call that is cut short."""

from __future__ import annotations

import json
import os
import signal
import threading
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from ._errors import DeniedError, TenureError, error_from
from ._output import Capture
from ._process import Process, drop_output

# The async form makes each call in a thread, and sets this event to cancel it.
cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)


class Cancelled(BaseException):
    """Unwinds the thread of a call that asyncio has cancelled, as KeyboardInterrupt would."""


class Answer(NamedTuple):
    """What a verb has printed as JSON, what it has said on stderr, and its exit status."""

    value: Any
    words: str
    status: int


def wait_for(process: Process, until: Callable[[], object] | None = None) -> None:
    """`Process.pump`, for a wait that asyncio can cancel."""
    cancelled = cancellation.get()
    if cancelled is None:
        process.pump(until)
        return
    process.pump(lambda: cancelled.is_set() or (until is not None and until()))
    if cancelled.is_set():
        raise Cancelled


def state_folder() -> str | None:
    """The folder that the session's holder has just used, unless it had to find another."""
    folder = os.environ.get("TENURE_HOME") or os.path.expanduser("~/.local/state/tenure")
    return os.path.abspath(folder) if os.path.isdir(folder) else None


class Client:
    def __init__(self, executable: str, session: str) -> None:
        self.executable = executable
        self.session = session
        self.is_ending = False
        self.tasks: set[Process] = set()
        self._unchanged = {name: os.environ.get(name) for name in ("HOME", "TENURE_HOME", "TENURE_SESSION")}
        self._pinned = {"TENURE_SESSION": os.environ["TENURE_SESSION"]} if "TENURE_SESSION" in os.environ else {}
        if folder := state_folder():
            self._pinned["TENURE_HOME"] = folder
            # A relative path would lead elsewhere from another folder.
            if os.environ.get("TENURE_HOME"):
                self._unchanged["TENURE_HOME"] = folder
        self._threads: list[threading.Thread] = []
        self._threads_lock = threading.Lock()
        self._owner = os.getpid()
        self._is_over = threading.Event()

    def verb(self, verb: str) -> list[str]:
        return [self.executable, *verb.split(), f"--session={self.session}"]

    def environment(self, added: Mapping[str, str] | None = None) -> dict[str, str] | None:
        """None means the process's own variables, which saves copying them.

        Under another HOME or TENURE_HOME, a call would work in a state folder where the session's end never looks.
        """
        if not added and all(os.environ.get(name) == value for name, value in self._unchanged.items()):
            return None
        variables = {**os.environ, **(added or {})}
        variables.pop("TENURE_SESSION", None)
        return variables | self._pinned

    def require_open(self) -> None:
        if self.is_ending:
            raise DeniedError(f"session {self.session} has ended, so nothing more can start in it")

    def ask(self, verb: str, *arguments: str, env: Mapping[str, str] | None = None, cwd: str | None = None) -> Answer:
        """Runs a verb with `--json`. It raises for an error, but not for a bad result."""
        value, words = bytearray(), Capture()
        process = Process(value.extend, words.add)
        try:
            process.start(self.verb(verb), ["--json", *arguments], self.environment(env), cwd=cwd, has_events=False)
            wait_for(process)
        finally:
            self.stop_and_close(process)
        lines = words.text().rstrip().split("\n")
        if lines[-1].startswith('{"error"'):
            raise error_from(json.loads(lines[-1])["error"])
        said = "\n".join(line.removeprefix("tenure: ") for line in lines)
        try:
            return Answer(json.loads(value), said, process.popen.returncode)
        except ValueError:
            raise process.silence(words.text()) from None

    def stop_and_close(self, process: Process) -> None:
        """Returns once the process and its whole tree are gone. A second Ctrl-C cuts the grace period short."""
        try:
            self.stop(process)
        finally:
            if process.was_started and process.popen.poll() is None:
                # Its keeper then kills the tree at once.
                process.popen.kill()
                process.popen.wait()
            self._keep_reading(process)
            process.close()

    def stop(self, process: Process) -> None:
        if not process.was_started or process.has_exited:
            return
        # `stop` needs the id, but a TERM does nothing if this program ignores it, since Tenure inherits that.
        if process.started is None:
            process.popen.send_signal(signal.SIGTERM)
            process.pump(lambda: process.started)
        if process.has_exited or process.started is None:
            return
        # It is asked from a thread, because a command that writes as it stops must still be read.
        asker = threading.Thread(target=self._ask_to_stop, args=(process, process.started["id"]), daemon=True)
        asker.start()
        process.pump()
        asker.join()

    def _ask_to_stop(self, process: Process, workload: str) -> None:
        cancellation.set(None)
        try:
            self.ask("stop", workload)
        except TenureError:
            process.popen.send_signal(signal.SIGTERM)

    def _keep_reading(self, process: Process) -> None:
        reader = process.take_held_output()
        if reader is not None:
            self.in_background(lambda: drop_output(reader, self._is_over))

    def in_background(self, work: Callable[[], None]) -> None:
        """For work that is over soon after the session's end."""
        thread = threading.Thread(target=work, name=f"tenure {self.session}", daemon=True)
        thread.start()
        # A forked child may have got the lock while another thread held it.
        if os.getpid() == self._owner:
            with self._threads_lock:
                self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]

    def join_background(self) -> None:
        """It gives up on a job whose `on_output` is waiting, perhaps for the caller."""
        self._is_over.set()
        deadline = time.monotonic() + 5
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))
