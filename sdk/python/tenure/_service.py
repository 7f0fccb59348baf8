"""A service that `serve` or `up` has started."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import TYPE_CHECKING

from . import _copy
from ._binding import bind
from ._client import Client
from ._errors import FailedError, Record, TenureError, UnknownError
from ._interrupts import cancellation
from ._options import BoundOptions, Command, Options, Path, TaskOptions, flags_of, merge
from ._result import Result, require_clean
from ._task import Listener, Task

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

# `exec` takes its folder, its network and its container from the service.
OF_A_CONTAINER = ("image", "pull", "mounts", "publish", "network", "user", "workdir")
OF_A_POD = ("backend", "context", "namespace", "pod_template", "start_timeout", "init_image")
FROM_THE_SERVICE = ("cwd", "private_ports", "share_ports", *OF_A_CONTAINER, *OF_A_POD)
# The fields of a record that stay the same when a service is started anew.
IDENTITY = ("kind", "session", "name", "place")


def require_running(record: Record, messages: str, status: int) -> None:
    if record["outcome"] == "running" and status == 0:
        return
    error_class = UnknownError if record["outcome"] == "unknown" else FailedError
    raise error_class(messages or f"{record['name']} did not start: {record['reason'] or record['outcome']}", record)


def stop_if_new(client: Client, name: str, cwd: str | None, since: datetime) -> None:
    """An interrupted `serve` exits before its start has ended, and this waits for that. An older service is spared."""
    cancellation.set(None)
    with suppress(TenureError):
        record = client.ask("show", name, cwd=cwd).value
        # Such times sort as text.
        if record["kind"] == "service" and record["started"] >= f"{since:%Y-%m-%dT%H:%M:%S.%f}"[:-3]:
            client.ask("stop", record["id"])


class Service:
    """A server under a lease, from `Session.serve` or `Session.up`. It ends with its session."""

    record: Record
    """Its record, as of its latest start, `bound` or `stop`."""

    def __init__(self, client: Client, record: Record, defaults: Options, options: Options) -> None:
        self._client = client
        self._defaults = defaults
        self._owner = os.getpid()
        # Its name means this service only in the folder that it was asked for in, and a new start needs the variables.
        self._cwd = options["cwd"]
        self._env = options.get("env")
        self._update(record)

    def _update(self, record: Record) -> None:
        self.record = record
        self._url: str | None = None
        if record["lease"]["url"] is not None:
            with suppress(FailedError):
                self._url = self._ask_url()

    def _ask_url(self) -> str:
        # The record's own has no password, and with private ports it leads nowhere from here.
        return str(self._client.ask("url", self.id).value["url"])

    @property
    def _is_of_a_file(self) -> bool:
        return "tenure.config" in self.record["labels"]

    def _current_id(self) -> str:
        """An entry whose definition has changed is started anew with another id, also by a call for another service."""
        if self._is_of_a_file and self.record["outcome"] == "running":
            for live in self._client.ask("ps", "--all").value:
                if live["outcome"] == "running" and all(live.get(key) == self.record.get(key) for key in IDENTITY):
                    return str(live["id"])
        return self.id

    @property
    def id(self) -> str:
        return str(self.record["id"])

    @property
    def name(self) -> str:
        return str(self.record["name"])

    @property
    def url(self) -> str:
        """Raises `FailedError` if it does not listen, as after `stop`."""
        if self._url is None:
            self._url = self._ask_url()
        return self._url

    @contextmanager
    def bound(self, **options: Unpack[BoundOptions]) -> Iterator[None]:
        """Raises unless one generation of this service has held its port throughout the block.

        A stale service is restarted first, so read `url` inside. An exception from the block is passed on as it is.
        In a report, a block takes the place of an earlier one with its `name`.
        """
        self._client.require_open()
        flags = flags_of(merge({}, options, BoundOptions))
        # An entry of tenure.toml gets a new id if its definition has changed, so it goes by its name.
        service = self.name if self._is_of_a_file else self.id

        def refresh() -> None:
            self._update(self._client.ask("show", service, cwd=self._cwd).value)

        with bind(self._client, [service, *flags], self._env, self._cwd, refresh):
            yield

    def exec(self, command: Command, *, on_output: Listener | None = None, **options: Unpack[TaskOptions]) -> Result:
        """`Session.run`, where the service runs and with its `PORT`."""
        merged = merge(self._defaults_of_exec(), options, TaskOptions)
        return Task(self._client, command, merged, on_output, self._current_id()).run()

    def _defaults_of_exec(self) -> Options:
        return {name: value for name, value in self._defaults.items() if name not in FROM_THE_SERVICE}

    def _copy_task(self, command: Command) -> Task:
        # A flag such as --attempts would have a copy go on from the middle of its file.
        return Task(self._client, command, {**self._defaults_of_exec(), "flags": []}, None, self._current_id())

    def upload(self, source: Path, target: str) -> None:
        """Copies a file of this machine to where the service runs."""
        _copy.upload(self._copy_task, source, target)

    def download(self, source: str, target: Path) -> None:
        """Copies a file from where the service runs. `target` is replaced whole, or not at all."""
        _copy.download(self._copy_task, source, target)

    def restart(self) -> None:
        """Starts the next generation, and returns once that is ready."""
        record, messages, status = self._client.ask("restart", self._current_id(), env=self._env, cwd=self._cwd)
        require_running(record, messages, status)
        self._update(record)

    def stop(self) -> Record:
        """Returns its record once it is gone, and raises if that is not proven."""
        answer = self._client.ask("stop", self._current_id())
        record: Record = answer.value
        self.record = record
        # The port is free for a stranger now.
        self._url = None
        require_clean(record, self.name, answer.messages)
        return record

    def logs(self, tail: int | None = None) -> str:
        """Its output, or the last `tail` lines of that."""
        answer = self._client.ask("logs", self._current_id(), *([] if tail is None else [f"--tail={tail}"]))
        return "".join(f"{line}\n" for line in answer.value["lines"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # A forked child that leaves the block must not stop its parent's service.
        if os.getpid() == self._owner:
            self.stop()

    def __repr__(self) -> str:
        return f"<tenure.Service {self.name} {self.id}>"
