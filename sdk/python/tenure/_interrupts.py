"""The two ways in which a call is cut short: a Ctrl-C, and a cancellation by asyncio."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# The async form makes each call in a thread, and sets this event to cancel it.
cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)


class Cancelled(BaseException):
    """Unwinds the thread of a call that asyncio has cancelled, as KeyboardInterrupt would."""


def is_cancelled() -> bool:
    """Whether asyncio has cancelled the call that this thread makes."""
    cancelled = cancellation.get()
    return cancelled is not None and cancelled.is_set()


@contextmanager
def ctrl_c_put_off() -> Iterator[None]:
    """A KeyboardInterrupt inside `Popen` can lose a process that has just started, or leave a lock held."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    caught = []
    signal.signal(signal.SIGINT, lambda number, _: caught.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if caught:
            raise KeyboardInterrupt
