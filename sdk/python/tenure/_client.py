"""Calls the executable within one session, and stops a call that is cut short."""

from __future__ import annotations

import json
import os
import signal
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ._errors import DeniedError, TenureError, UsageError, error_from
from ._interrupts import Cancelled, cancellation
from ._options import Variables
from ._output import Capture
from ._process import Process, drop_output


class Answer(NamedTuple):
    """What a verb has printed as JSON, what it has said on stderr, and its exit status."""

    value: Any
    messages: str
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


def with_changes(changes: Variables) -> dict[str, str]:
    """This process's variables, in which None takes one away."""
    variables = dict(os.environ)
    for name, value in changes.items():
        if value is None:
            variables.pop(name, None)
        else:
            variables[name] = value
    return variables


def state_folder_of(session: str, variables: Mapping[str, str]) -> str | None:
    """Tenure goes on to the temp folder if it can't use the usual one, so this looks where the session really is."""
    home = variables.get("HOME") or os.path.expanduser("~")
    temp = variables.get("TMPDIR", "/tmp")
    for folder in (variables.get("TENURE_HOME"), f"{home}/.local/state/tenure", f"{temp}/tenure-{os.geteuid()}"):
        if folder and os.path.isdir(f"{folder}/sessions/{session}"):
            return os.path.abspath(folder)
    return None


def reported_error(line: str) -> dict[str, str] | None:
    """The last line of stderr may also be from a service's log."""
    try:
        error = json.loads(line)["error"]
        return {"kind": error["kind"], "message": error["message"]}
    except (ValueError, LookupError, TypeError):
        return None


class Client:
    """`variables` are those that the session's holder has got."""

    def __init__(self, executable: str, session: str, variables: Mapping[str, str]) -> None:
        self.executable = executable
        self.session = session
        self.is_ending = False
        self.tasks: set[Process] = set()
        self._unchanged = {name: variables.get(name) for name in ("HOME", "TMPDIR", "TENURE_HOME", "TENURE_SESSION")}
        self._pinned = {
            "TENURE_SESSION": variables.get("TENURE_SESSION"),
            "TENURE_HOME": state_folder_of(session, variables) or variables.get("TENURE_HOME"),
        }
        # A relative path would lead elsewhere from another folder.
        if variables.get("TENURE_HOME"):
            self._unchanged["TENURE_HOME"] = self._pinned["TENURE_HOME"]
        self._threads: list[threading.Thread] = []
        self._threads_lock = threading.Lock()
        self._owner = os.getpid()
        self._is_over = threading.Event()

    def verb(self, verb: str) -> list[str]:
        return [self.executable, *verb.split(), f"--session={self.session}"]

    def environment(self, added: Variables | None = None) -> dict[str, str] | None:
        """None means the process's own variables, which saves copying them.

        Under another HOME or TENURE_HOME, a call would work in a state folder where the session's end never looks.
        """
        if not added and all(os.environ.get(name) == value for name, value in self._unchanged.items()):
            return None
        added = added or {}
        # A copy of this process's own variables asks for no other folder.
        if added.get("TENURE_HOME") not in (None, self._pinned["TENURE_HOME"], os.environ.get("TENURE_HOME")):
            raise UsageError("a session has one state folder; give TENURE_HOME to the session, and not to a call")
        return with_changes({**added, **self._pinned})

    def require_open(self) -> None:
        if self.is_ending:
            raise DeniedError(f"session {self.session} has ended, so nothing more can start in it")

    def ask(self, verb: str, *arguments: str, env: Variables | None = None, cwd: str | None = None) -> Answer:
        """Runs a verb with `--json`. It raises for an error, but not for a bad result."""
        stdout, stderr = bytearray(), Capture()
        process = Process(stdout.extend, stderr.add)
        try:
            process.start(self.verb(verb), ["--json", *arguments], self.environment(env), cwd=cwd, has_events=False)
            wait_for(process)
        finally:
            self.stop_and_close(process)
        lines = stderr.text().rstrip().split("\n")
        try:
            printed = json.loads(stdout)
        except ValueError:
            error = reported_error(lines[-1])
            raise (error_from(error) if error else process.no_result_error(stderr.text())) from None
        messages = "\n".join(line.removeprefix("tenure: ") for line in lines)
        return Answer(printed, messages, process.popen.returncode)

    def stop_and_close(self, process: Process) -> None:
        """Returns once the process and its whole tree are gone. A second Ctrl-C cuts the grace period short."""
        try:
            self.stop(process)
        except BaseException:
            if process.was_started:
                # Its keeper then kills the tree at once, and says when that is done.
                process.popen.kill()
                process.pump()
            raise
        finally:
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
