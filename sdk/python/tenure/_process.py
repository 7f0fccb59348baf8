"""One `tenure` process and its pipes."""

from __future__ import annotations

import errno
import json
import os
import select
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ._descriptors import Descriptor, no_fork, pipe
from ._errors import ExecutableNotFoundError, InternalError, Record, TenureError, UnknownError, UsageError, error_from
from ._interrupts import ctrl_c_put_off

# Windows has neither, and must get as far as the error which says that it is not supported.
if sys.platform != "win32":
    import fcntl
    import termios

Sink = Callable[[bytes], None]
PIPE_SIZE = 1 << 16
# Each chunk costs an async listener a turn of its loop, so heavy output gets a wider pipe.
# Other output does not, because Linux limits the room of all of a user's pipes together.
WIDE_PIPE_SIZE = 1 << 20
HEAVY_OUTPUT = 8 << 20
F_SETPIPE_SZ = 1031
# How often to look for what has no descriptor to wait on.
LOOK_EVERY_MS = 50
# A signal that comes just before a wait, or to another thread, does not end it, and is handled only afterwards.
SIGNALS_EVERY_MS = 250


def waiting_bytes(reader: Descriptor) -> int:
    answer = fcntl.ioctl(reader.number, termios.FIONREAD, struct.pack("i", 0))
    return int(struct.unpack("i", answer)[0])


class Process:
    """It has an OS session of its own, so neither a Ctrl-C nor the command's `kill 0` reaches the other side.

    Nothing is read or written but in `pump`, which only one thread may call at a time.
    """

    def __init__(self, output: Sink, errors: Sink | None = None) -> None:
        self.started: dict[str, Any] | None = None
        self.last_event: dict[str, Any] | None = None
        self.has_exited = False
        self._output_sink, self._errors_sink = output, errors
        self._sinks: dict[Descriptor, Sink] = {}
        self._owned: list[Descriptor] = []
        self._writers: list[Descriptor] = []
        self._input: Descriptor | None = None
        self._events: Descriptor | None = None
        self._unsent = memoryview(b"")
        self._partial_event = b""
        self._bytes_read = 0
        self._chunk_size = PIPE_SIZE
        self._popen: subprocess.Popen[bytes] | None = None

    def start(
        self,
        verb: Sequence[str],
        arguments: Sequence[str],
        env: Mapping[str, str] | None,
        *,
        cwd: str | None = None,
        has_input: bool = False,
        has_events: bool = True,
    ) -> None:
        """`verb` starts with the executable. Stderr is merged into the output unless it has a sink of its own."""
        # Popen waits for the end of a pipe of its own, which another thread's forked child would hold open.
        with ctrl_c_put_off(), no_fork:
            try:
                self._output, stdout = self._read_into(self._output_sink)
                stderr = self._read_into(self._errors_sink)[1] if self._errors_sink else stdout
                stdin = self._open_input() if has_input else subprocess.DEVNULL
                events = []
                if has_events:
                    self._events, writer = self._read_into(self._add_events)
                    events.append(writer)
                self._popen = subprocess.Popen(
                    [*verb, *(f"--events=/dev/fd/{number}" for number in events), *arguments],
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    pass_fds=events,
                    env=env,
                    cwd=cwd,
                    start_new_session=True,
                )
            except (OSError, ValueError, TypeError) as error:
                self.close()
                raise start_error(error, verb[0], cwd) from error
            finally:
                self._close_writers()

    def _read_into(self, sink: Sink) -> tuple[Descriptor, int]:
        reader, writer = pipe()
        self._owned.append(reader)
        self._sinks[reader] = sink
        self._writers.append(writer)
        # A program that has closed its stdin gets that number here, and the child's own stdin would replace it.
        if writer.number <= 2:
            writer = Descriptor(fcntl.fcntl(writer.number, fcntl.F_DUPFD_CLOEXEC, 3))
            self._writers.append(writer)
        return reader, writer.number

    def _close_writers(self) -> None:
        for descriptor in self._writers:
            descriptor.close()
        self._writers.clear()

    def _open_input(self) -> int:
        # The reading end stays open here too, so that input which nobody reads never raises SIGPIPE.
        reader, self._input = pipe()
        self._owned += [reader, self._input]
        os.set_blocking(self._input.number, False)
        return reader.number

    def _add_events(self, chunk: bytes) -> None:
        *lines, self._partial_event = (self._partial_event + chunk).split(b"\n")
        for line in lines:
            event = json.loads(line)
            if event["event"] == "started":
                self.started = event
            elif event["event"] in ("ended", "error"):
                self.last_event = event

    @property
    def popen(self) -> subprocess.Popen[bytes]:
        assert self._popen is not None
        return self._popen

    @property
    def was_started(self) -> bool:
        return self._popen is not None

    def send(self, data: bytes) -> None:
        """Has `pump` write all the input, and then close it."""
        self._unsent = memoryview(data)
        if not data:
            self._write()

    def _write(self) -> None:
        assert self._input is not None
        if self._unsent:
            with suppress(BlockingIOError):
                self._unsent = self._unsent[os.write(self._input.number, self._unsent[:PIPE_SIZE]) :]
        if not self._unsent:
            self._input.close()

    def pump(self, until: Callable[[], object] | None = None) -> None:
        """Moves input and output until Tenure has exited, or until the condition holds.

        It does not wait for the end of the output, since a process that was left to the session may hold that open.
        """
        if self.has_exited:
            return
        # An exception from a signal's handler may have cut `start` short, and the pipes would then never end.
        self._close_writers()
        exit_notice = self._open_exit_notice()
        try:
            while not self.has_exited:
                if until is not None and until():
                    return
                self._move(exit_notice, has_condition=until is not None)
        finally:
            if exit_notice is not None:
                exit_notice.close()

    def _open_exit_notice(self) -> Descriptor | None:
        """A descriptor that is readable once Tenure has exited. Only Linux has one, and a sandbox may deny it."""
        pidfd_open = getattr(os, "pidfd_open", None)
        if pidfd_open is not None and self.popen.returncode is None:
            with suppress(OSError), no_fork:
                return Descriptor(pidfd_open(self.popen.pid))
        return None

    def _expects_event(self) -> bool:
        """If only the process that was started here is killed, its keeper cleans up and sends the last event later."""
        return self.popen.returncode < 0 and self.last_event is None and self._events in self._sinks

    def _move(self, exit_notice: Descriptor | None, has_condition: bool) -> None:
        poller = select.poll()
        for reader in self._sinks:
            poller.register(reader.number, select.POLLIN)
        if self._unsent and self._input is not None:
            poller.register(self._input.number, select.POLLOUT)
        # The notice of an exit that is known already would end every wait at once.
        if exit_notice is not None and self.popen.returncode is None:
            poller.register(exit_notice.number, select.POLLIN)
            timeout_ms = LOOK_EVERY_MS if has_condition else SIGNALS_EVERY_MS
        else:
            is_about_to_exit = self.last_event is not None or not self._sinks
            timeout_ms = 1 if is_about_to_exit else LOOK_EVERY_MS
        ready = dict(poller.poll(timeout_ms))
        if self.has_exited:
            # A signal's handler has finished the job meanwhile.
            return

        if exit_notice is None or exit_notice.number in ready:
            with ctrl_c_put_off():
                self.popen.poll()
        if self._input is not None and self._input.number in ready:
            self._write()
        for reader, sink in list(self._sinks.items()):
            if reader.number in ready:
                chunk = os.read(reader.number, self._chunk_size)
                if chunk:
                    sink(chunk)
                    self._widen_pipe_if_heavy(len(chunk))
                else:
                    del self._sinks[reader]
        if self.popen.returncode is not None and not self._expects_event():
            self._read_the_rest()

    def _widen_pipe_if_heavy(self, size: int) -> None:
        self._bytes_read += size
        if self._bytes_read > HEAVY_OUTPUT and self._chunk_size == PIPE_SIZE and sys.platform == "linux":
            self._chunk_size = WIDE_PIPE_SIZE
            with suppress(OSError):
                fcntl.fcntl(self._output.number, F_SETPIPE_SZ, WIDE_PIPE_SIZE)

    def _read_the_rest(self) -> None:
        """Takes what is in the pipes now and no more, because a leftover may write without end."""
        rest = [(sink, os.read(reader.number, waiting_bytes(reader))) for reader, sink in self._sinks.items()]
        self.has_exited = True
        # The events come first, so that an exception from the output's listener can't lose the record.
        for sink, chunk in reversed(rest):
            if chunk:
                sink(chunk)

    def take_held_output(self) -> Descriptor | None:
        """After Tenure's exit, gives up the output's pipe if some process can still write to it."""
        if not self.has_exited or self._output not in self._sinks:
            return None
        # It may have been given up or closed already.
        if self._output not in self._owned or not self._output.is_open:
            return None
        poller = select.poll()
        poller.register(self._output.number, select.POLLIN)
        if any(state & select.POLLHUP for _, state in poller.poll(0)):
            return None
        self._owned.remove(self._output)
        return self._output

    def close(self) -> None:
        for descriptor in self._owned:
            descriptor.close()
        # One sink refers back to this object, which would keep the output in memory until a garbage collection.
        self._sinks.clear()

    def record(self, output: str) -> Record:
        """The record of the workload that has ended. Tenure's exit status alone is never taken for one."""
        if self.last_event is None:
            raise self.no_result_error(output)
        if self.last_event["event"] == "error":
            raise error_from(self.last_event["error"])
        record: Record = self.last_event["record"]
        return record

    def no_result_error(self, output: str) -> UnknownError:
        code = self.popen.returncode
        ending = f"was killed by signal {-code}" if code < 0 else f"exited {code}"
        return UnknownError(f"tenure {ending} and gave no result, so that is unknown\n{output[-2000:]}".strip())


def start_error(error: Exception, executable: str, cwd: str | None) -> TenureError:
    if not isinstance(error, OSError):
        return UsageError(f"an argument or a variable can't be passed on: {error}")
    if error.errno == errno.E2BIG:
        return UsageError("the command or its variables are too long for this system; give a long script as `input`")
    if cwd is not None and error.filename == cwd:
        return UsageError(f"can't enter the folder {cwd}: {error.strerror}")
    if error.errno in (errno.ENOENT, errno.EACCES, errno.ENOEXEC):
        return ExecutableNotFoundError(f"can't run {executable}: {error.strerror}")
    return InternalError(f"can't start {executable}: {error.strerror}")


def drop_output(reader: Descriptor, is_over: threading.Event) -> None:
    """Reads what leftovers write, which would otherwise block them or kill them with SIGPIPE."""
    poller = select.poll()
    poller.register(reader.number, select.POLLIN)
    while not is_over.is_set():
        if poller.poll(500) and not os.read(reader.number, PIPE_SIZE):
            break
    reader.close()
