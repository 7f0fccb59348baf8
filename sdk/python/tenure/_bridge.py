"""Runs blocking calls for asyncio, so that both forms share one implementation."""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from typing import TypeVar

from ._interrupts import Cancelled, cancellation, is_cancelled
from ._options import check_listener
from ._process import LOOK_EVERY_MS
from ._task import Listener

T = TypeVar("T")


async def in_thread(call: Callable[[], T], *, can_cancel: bool = True, undo: Callable[[T], object] | None = None) -> T:
    """Never returns before the call has, even when it is cancelled. `undo` gets a value that came too late.

    Each call has a thread of its own, since in a pool a few long commands would hold up all others.
    """
    loop = asyncio.get_running_loop()
    cancelled, is_done = threading.Event(), asyncio.Event()
    outcome: futures.Future[T] = futures.Future()

    def work() -> None:
        cancellation.set(cancelled if can_cancel else None)
        try:
            outcome.set_result(call())
        except BaseException as error:  # noqa: BLE001 (the caller raises it)
            outcome.set_exception(error)
        # The loop may have been closed.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(is_done.set)

    threading.Thread(target=work, name="tenure call", daemon=True).start()
    try:
        await is_done.wait()
    except asyncio.CancelledError:
        cancelled.set()
        while not is_done.is_set():
            with suppress(asyncio.CancelledError):
                await is_done.wait()
        if undo is not None and outcome.exception() is None:
            await in_thread(lambda: undo(outcome.result()), can_cancel=False)
        raise
    return outcome.result()


def on_this_loop(listener: Listener | None, is_stopping: threading.Event | None = None) -> Listener | None:
    """A listener for a call's thread. It waits for each turn, so output never piles up behind a slow one.

    Once a job is stopping, its listener is neither called nor waited for, since it may itself be awaiting that stop.
    """
    check_listener(listener)
    if listener is None:
        return None
    loop = asyncio.get_running_loop()
    stopping = is_stopping or threading.Event()
    # The loop has only a weak reference to a turn that is no longer waited for.
    turn: futures.Future[None] | None = None

    async def tell(text: str) -> None:
        answer = listener(text)
        if inspect.isawaitable(answer):
            await answer

    def from_thread(text: str) -> None:
        nonlocal turn
        if stopping.is_set():
            return
        turn = asyncio.run_coroutine_threadsafe(tell(text), loop)
        while not futures.wait([turn], LOOK_EVERY_MS / 1000).done:
            if stopping.is_set():
                return
            if loop.is_closed() or is_cancelled():
                turn.cancel()
                raise Cancelled
        turn.result()

    return from_thread
