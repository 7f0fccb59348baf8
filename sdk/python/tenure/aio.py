"""The library for asyncio. Its names are those of the blocking form, whose docstrings say what they do.

    async with tenure.aio.session("any text") as session:
        result = await session.run("npm test", timeout=600)

A call that is cancelled stops its whole tree, and raises `CancelledError` once that is gone.
"""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator, Generator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, overload

from . import _job, _service, _session
from ._bridge import in_thread, on_this_loop
from ._errors import Record
from ._options import BoundOptions, Command, Duration, Path, ServiceOptions, SessionOptions, TaskOptions
from ._result import Result, require_clean
from ._task import Listener, stop_kept

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

__all__ = ["Job", "Service", "Session", "session"]


class Job:
    def __init__(self, blocking: _job.Job, is_stopping: threading.Event) -> None:
        self._blocking = blocking
        self._is_stopping = is_stopping

    @property
    def id(self) -> str:
        return self._blocking.id

    def read(self) -> str:
        """It never waits, so it is not awaited."""
        return self._blocking.read()

    @overload
    async def wait(self, timeout: None = None) -> Result: ...
    @overload
    async def wait(self, timeout: Duration) -> Result | None: ...
    async def wait(self, timeout: Duration | None = None) -> Result | None:
        return await in_thread(lambda: self._blocking.wait(timeout))

    async def stop(self) -> Result:
        """From now on the output goes only to `read` and the result, and not to `on_output`."""
        self._is_stopping.set()
        return await in_thread(self._blocking.stop, can_cancel=False)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        require_clean((await self.stop()).record, f"job {self.id}")


class Service:
    def __init__(self, blocking: _service.Service) -> None:
        self._blocking = blocking

    @property
    def id(self) -> str:
        return self._blocking.id

    @property
    def name(self) -> str:
        return self._blocking.name

    @property
    def url(self) -> str:
        return self._blocking.url

    @property
    def record(self) -> Record:
        return self._blocking.record

    @asynccontextmanager
    async def bound(self, **options: Unpack[BoundOptions]) -> AsyncIterator[None]:
        binding = self._blocking.bound(**options)

        def give_up() -> None:
            # The block's own exception stays on the loop. The binding only needs to know that there was one.
            binding.__exit__(RuntimeError, RuntimeError("the block has raised"), None)

        await in_thread(binding.__enter__, undo=lambda _: give_up())
        try:
            yield
        except BaseException:
            await in_thread(give_up, can_cancel=False)
            raise
        await in_thread(lambda: binding.__exit__(None, None, None), can_cancel=False)

    async def exec(
        self, command: Command, *, on_output: Listener | None = None, **options: Unpack[TaskOptions]
    ) -> Result:
        listener = on_this_loop(on_output)
        return await in_thread(
            lambda: self._blocking.exec(command, on_output=listener, **options),
            undo=lambda result: stop_kept(self._blocking._client, result.record),
        )

    async def upload(self, source: Path, target: str) -> None:
        await in_thread(lambda: self._blocking.upload(source, target))

    async def download(self, source: str, target: Path) -> None:
        await in_thread(lambda: self._blocking.download(source, target))

    async def restart(self) -> None:
        await in_thread(self._blocking.restart)

    async def stop(self) -> Record:
        return await in_thread(self._blocking.stop, can_cancel=False)

    async def logs(self, tail: int | None = None) -> str:
        return await in_thread(lambda: self._blocking.logs(tail))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()


class Session:
    def __init__(self, blocking: _session.Session) -> None:
        self._blocking = blocking

    @property
    def name(self) -> str:
        return self._blocking.name

    async def run(
        self, command: Command, *, on_output: Listener | None = None, **options: Unpack[TaskOptions]
    ) -> Result:
        """`on_output` is called on the loop. If it is a coroutine function, the output waits for it."""
        listener = on_this_loop(on_output)
        return await in_thread(
            lambda: self._blocking.run(command, on_output=listener, **options),
            undo=lambda result: stop_kept(self._blocking._client, result.record),
        )

    async def start(
        self, command: Command, *, on_output: Listener | None = None, **options: Unpack[TaskOptions]
    ) -> Job:
        is_stopping = threading.Event()
        listener = on_this_loop(on_output, is_stopping)

        def undo(job: _job.Job) -> None:
            is_stopping.set()
            # The caller is to get its cancellation, and not an error of a job that it has never had.
            with suppress(Exception):
                stop_kept(self._blocking._client, job.stop().record)

        job = await in_thread(lambda: self._blocking.start(command, on_output=listener, **options), undo=undo)
        return Job(job, is_stopping)

    async def serve(self, name: str, command: Command, **options: Unpack[ServiceOptions]) -> Service:
        return Service(await in_thread(lambda: self._blocking.serve(name, command, **options)))

    async def up(self, *names: str, cwd: Path | None = None) -> dict[str, Service]:
        services = await in_thread(lambda: self._blocking.up(*names, cwd=cwd))
        return {name: Service(service) for name, service in services.items()}

    async def report(self) -> dict[str, Any]:
        return await in_thread(self._blocking.report)

    async def end(self) -> None:
        await in_thread(self._blocking.end, can_cancel=False)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.end()


class _Opening:
    """It can be awaited, or used in `async with`."""

    def __init__(self, title: str, executable: Path | None, defaults: SessionOptions) -> None:
        self._open = lambda: _session.session(title, executable=executable, **defaults)

    async def __aenter__(self) -> Session:
        self._session = Session(await in_thread(self._open, undo=_session.Session.end))
        return self._session

    async def __aexit__(self, *_: object) -> None:
        await self._session.end()

    def __await__(self) -> Generator[Any, None, Session]:
        return self.__aenter__().__await__()


def session(title: str = "", *, executable: Path | None = None, **defaults: Unpack[SessionOptions]) -> _Opening:
    """Use it in `async with`, or await it and call `end()` later."""
    return _Opening(title, executable, defaults)
