"""One `tenure run` or `tenure exec`, from its start to its result."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from ._client import Client, wait_for
from ._errors import Record, TenureError, UsageError
from ._interrupts import cancellation
from ._options import Command, Options, arguments_of, check_listener, flags_of
from ._output import DEFAULT_MAX_OUTPUT, Output
from ._process import Process
from ._result import Result

Listener = Callable[[str], object]
UNKNOWN_EXIT = 2


def input_of(options: Options) -> bytes | None:
    given: str | bytes | None = options.get("input")
    try:
        return given.encode("utf-8", "surrogateescape") if isinstance(given, str) else given
    except UnicodeEncodeError as error:
        raise UsageError(f"`input` is not valid text: {error}") from None


def stop_kept(client: Client, record: Record) -> None:
    """For a call that is cut short just after its command has exited, and has left processes to the session."""
    cancellation.set(None)
    for lease in record["retained"]:
        # The others are services that the command has asked for, which outlive a stopped command too.
        if lease["name"] == "background":
            with suppress(TenureError):
                client.ask("stop", lease["id"])


class Task:
    """With a `service`, it runs where that does."""

    def __init__(
        self, client: Client, command: Command, options: Options, listener: Listener | None, service: str | None = None
    ) -> None:
        check_listener(listener)
        self.client = client
        self.output = Output(options.get("max_output", DEFAULT_MAX_OUTPUT), listener)
        self.process = Process(self.output.add)
        self._verb = client.verb("run") if service is None else [*client.verb("exec"), service]
        on_exit = ["--on-exit=session"] if options.get("background") == "keep" else []
        flags = flags_of(options, is_exec=service is not None)
        self._arguments = ["--quiet", "--die-with-parent", *on_exit, *flags, "--", *arguments_of(command)]
        self._env = client.environment(options.get("env"))
        self._input = input_of(options)

    def redirect(self, operator: Literal["<", ">"], path: str) -> None:
        """Connects the command's stdin or stdout to a file, so that its bytes pass neither through memory nor as text."""
        self._verb = ["/bin/sh", "-c", f'exec "$@" {operator}"$0"', path, *self._verb]

    def start(self) -> None:
        self.client.require_open()
        self.client.tasks.add(self.process)
        self.process.start(self._verb, self._arguments, self._env, has_input=self._input is not None)
        if self._input is not None:
            self.process.send(self._input)

    def run(self) -> Result:
        try:
            self.start()
            wait_for(self.process)
            self.output.finish()
            self.close()
        except BaseException:
            self.abandon()
            raise
        return self.result()

    def abandon(self) -> None:
        """For a call that raises. Its caller gets no result, so nothing of the task is kept."""
        self.close()
        event = self.process.last_event
        if event is not None and event["event"] == "ended":
            stop_kept(self.client, event["record"])

    def close(self) -> None:
        """Stops the tree if it still runs. The listener hears no more, since it may be what has raised."""
        self.output.listener = None
        try:
            self.client.stop_and_close(self.process)
        finally:
            self.client.tasks.discard(self.process)

    def result(self) -> Result:
        text = self.output.capture.text()
        record = self.process.record(text)
        exit_code = UNKNOWN_EXIT if record["tenure_exit"] is None else record["tenure_exit"]
        return Result(exit_code, record["outcome"], text, self.output.capture.truncated, record)
