"""A session: the owner of tasks and services."""

from __future__ import annotations

import atexit
import os
import sys
from contextlib import suppress
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any

from ._client import Client, with_changes
from ._errors import FailedError, TenureError, UnknownError, UsageError
from ._executable import find_executable
from ._holder import Holder
from ._job import Job
from ._options import (
    Command,
    Options,
    Path,
    ServiceOptions,
    SessionOptions,
    TaskOptions,
    absolute,
    arguments_of,
    flags_of,
    merge,
)
from ._result import Result
from ._service import Service, require_running, stop_if_new
from ._task import UNKNOWN_EXIT, Listener, Task

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

# A session lasts until it is ended, also if the caller has dropped it.
open_sessions: set[Session] = set()


def session(title: str = "", *, executable: Path | None = None, **defaults: Unpack[SessionOptions]) -> Session:
    """Starts a session, which ends with its `with` block, with `end()`, or with this process, however that dies.

    `title` is any text. The options are the defaults of its calls.
    """
    merged = merge({}, defaults, SessionOptions)
    if "cwd" in merged:
        merged["cwd"] = absolute(merged["cwd"])
    return Session(find_executable(executable), title, merged)


class Session:
    """Get one from `tenure.session`. Any thread may use it."""

    def __init__(self, executable: str, title: str, defaults: Options) -> None:
        self._defaults = defaults
        self._owner = os.getpid()
        changes = {}
        if "TENURE_HOME" in defaults.get("env", {}):
            changes["TENURE_HOME"] = defaults["env"].pop("TENURE_HOME")
        variables = with_changes(changes)
        self._holder = Holder(executable, title, variables)
        try:
            self._client = Client(executable, self._holder.name, variables)
            open_sessions.add(self)
        except BaseException:
            self._holder.end()
            raise

    @property
    def name(self) -> str:
        """The name that Tenure has given it, as `--session` takes it."""
        return self._holder.name

    def run(self, command: Command, *, on_output: Listener | None = None, **options: Unpack[TaskOptions]) -> Result:
        """Runs a command, and returns once all that it has started is gone. A string goes to `/bin/sh`.

        A KeyboardInterrupt, or an exception from `on_output`, is passed on after the whole tree has been stopped.
        """
        return Task(self._client, command, merge(self._defaults, options, TaskOptions), on_output).run()

    def start(self, command: Command, *, on_output: Listener | None = None, **options: Unpack[TaskOptions]) -> Job:
        """`run`, but it returns as soon as the command runs. `on_output` is called in the job's own thread."""
        return Job(self._client, command, merge(self._defaults, options, TaskOptions), on_output)

    def serve(self, name: str, command: Command, **options: Unpack[ServiceOptions]) -> Service:
        """Starts a service, and returns once it is ready. `{port}` in the command becomes its port."""
        self._client.require_open()
        if not isinstance(name, str) or name.startswith("-"):
            raise UsageError(f"the name {name!r} must start with a letter or a digit")
        merged = merge(self._defaults, options, ServiceOptions)
        # `--cwd` is refused with an image, so it is passed only if it was asked for.
        flags = flags_of(merged)
        merged["cwd"] = absolute(merged.get("cwd", ""))
        arguments = [name, "--quiet", *flags, "--", *arguments_of(command)]
        began = datetime.now(timezone.utc)
        try:
            record, messages, status = self._client.ask("serve", *arguments, env=merged.get("env"))
            require_running(record, messages, status)
            return Service(self._client, record, self._defaults, merged)
        except TenureError:
            raise
        except BaseException:
            stop_if_new(self._client, name, merged["cwd"], began)
            raise

    def up(self, *names: str, cwd: Path | None = None) -> dict[str, Service]:
        """Starts these entries of `tenure.toml` and what they need, or all of them. Returns the services by name."""
        self._client.require_open()
        merged = merge(self._defaults, {"cwd": cwd}, SessionOptions)
        merged["cwd"] = absolute(merged.get("cwd", ""))
        flags = flags_of({name: merged[name] for name in ("private_ports", "share_ports") if name in merged})
        arguments = ["--quiet", *flags, "--", *names]
        records, messages, status = self._client.ask("up", *arguments, env=merged.get("env"), cwd=merged["cwd"])
        if status != 0:
            raise UnknownError(messages) if status == UNKNOWN_EXIT else FailedError(messages)
        # A program that ignores SIGCHLD sees every exit status as 0, so the records are judged too.
        services = {}
        for record in records:
            if record["kind"] == "service":
                require_running(record, messages, status)
                services[record["name"]] = Service(self._client, record, self._defaults, merged)
            elif record["outcome"] != "succeeded":
                raise FailedError(messages, record)
        return services

    def report(self) -> dict[str, Any]:
        """The JSON of `tenure report`, also after the session's end. `verdict` is `pass`, `fail` or `unknown`."""
        report: dict[str, Any] = self._client.ask("report").value
        return report

    def end(self) -> None:
        """Ends all that runs in it, and waits. Raises unless all of that is proven gone.

        In a forked child it does nothing.
        """
        if os.getpid() != self._owner:
            return
        self._client.is_ending = True
        try:
            self._holder.end()
        except TenureError:
            # A holder that was killed has ended nothing.
            with suppress(TenureError):
                self._client.ask("session end")
            raise
        finally:
            if self._holder.has_exited:
                open_sessions.discard(self)
                self._client.join_background()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def __repr__(self) -> str:
        return f"<tenure.Session {self.name}>"


def has_crashed() -> bool:
    """Python keeps an exception that has reached the top. So do pytest, for one that has not, and the prompt."""
    traceback = getattr(sys, "last_traceback", None)
    if traceback is None or hasattr(sys, "ps1"):
        return False
    return traceback.tb_frame.f_code.co_name in ("<module>", "_run_module_as_main")


@atexit.register
def end_open_sessions() -> None:
    """They would end anyway, but only after this process. This way nothing is left by the time that it exits."""
    for each in list(open_sessions):
        try:
            if has_crashed() and each._owner == os.getpid():
                each._holder.abandon()
            each.end()
        except TenureError as error:
            print(f"tenure: {error}", file=sys.stderr)
