"""A task that runs while its caller does something else."""

from __future__ import annotations

import math
import os
import threading
import time
from typing import TYPE_CHECKING, overload

from ._client import Client, wait_for
from ._errors import UsageError
from ._interrupts import Cancelled, ctrl_c_put_off, is_cancelled
from ._options import Command, Duration, Options, check_listener, seconds
from ._output import DEFAULT_MAX_OUTPUT, Capture
from ._process import LOOK_EVERY_MS
from ._result import Result, require_clean
from ._task import Listener, Task

if TYPE_CHECKING:
    from typing_extensions import Self


class Job:
    """A running task, from `Session.start`. A thread reads its output, so it never waits for `read`."""

    def __init__(self, client: Client, command: Command, options: Options, listener: Listener | None) -> None:
        check_listener(listener)
        self._listener = listener
        self._limit = options.get("max_output", DEFAULT_MAX_OUTPUT)
        self._unread = Capture(self._limit)
        self._unread_lock = threading.Lock()
        self._owner = os.getpid()
        self._must_stop = threading.Event()
        self._has_ended = threading.Event()
        self._reader: threading.Thread | None = None
        self._failure: BaseException | None = None
        self._task = Task(client, command, options, self._on_output)
        # The caller's listener is first called in the job's thread, so it may wait for the caller.
        self._early: list[str] | None = []

        process = self._task.process
        try:
            self._task.start()
            wait_for(process, lambda: process.started)
        except BaseException:
            self._task.abandon()
            raise
        self._start_reader()
        if process.started is None:
            # Tenure has exited already. This raises if it has refused.
            self.wait()

    def _start_reader(self) -> None:
        has_reader = False
        try:
            with ctrl_c_put_off():
                self._task.client.in_background(self._follow)
                has_reader = True
        except BaseException:
            # The caller gets no job, so it could not stop this one.
            self._must_stop.set()
            if has_reader:
                self._has_ended.wait()
                self._task.abandon()
            raise

    @property
    def id(self) -> str:
        """The id of its workload, as `tenure show` takes it."""
        event = self._task.process.started or self._task.process.last_event
        assert event is not None
        return str(event["id"])

    def _on_output(self, text: str) -> None:
        with self._unread_lock:
            self._unread.add(text.encode())
        if self._listener is None:
            return
        if self._early is None:
            self._listener(text)
        else:
            self._early.append(text)

    def _follow(self) -> None:
        self._reader = threading.current_thread()
        client, process = self._task.client, self._task.process
        try:
            try:
                early, self._early = self._early, None
                if early and self._listener is not None:
                    self._listener("".join(early))
                process.pump(self._must_stop.is_set)
                client.stop(process)
                self._task.output.finish()
            except BaseException:
                self._task.abandon()
                raise
            self._task.close()
        except BaseException as error:  # noqa: BLE001 (`wait` raises it)
            self._failure = error
        self._has_ended.set()

    def _require_owner(self) -> None:
        if os.getpid() != self._owner:
            raise UsageError("a job can't be used in a forked child of the process that has started it")

    def read(self) -> str:
        """The output since the last call, which may be none. It is cut to `max_output`, as a result's is."""
        self._require_owner()
        with self._unread_lock:
            unread, self._unread = self._unread, Capture(self._limit)
        return unread.text()

    @overload
    def wait(self, timeout: None = None) -> Result: ...
    @overload
    def wait(self, timeout: Duration) -> Result | None: ...
    def wait(self, timeout: Duration | None = None) -> Result | None:
        """Returns None if the time runs out. The job then runs on, as it does if the wait is interrupted."""
        self._require_owner()
        if threading.current_thread() is self._reader:
            raise UsageError("`on_output` can't wait for its own job; raise an exception there to stop it")
        deadline = math.inf if timeout is None else time.monotonic() + seconds(timeout)
        while not self._has_ended.wait(min(deadline - time.monotonic(), LOOK_EVERY_MS / 1000)):
            if is_cancelled():
                raise Cancelled
            if time.monotonic() >= deadline:
                return None
        if self._failure is not None:
            raise self._failure
        return self._task.result()

    def stop(self) -> Result:
        """Stops its whole tree, and returns once that is gone. A job that has ended keeps its result."""
        self._require_owner()
        self._must_stop.set()
        return self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # A forked child that leaves the block must not stop its parent's job.
        if os.getpid() == self._owner:
            require_clean(self.stop().record, f"job {self.id}")
