"""Keeps the start and the end of a command's output, and streams all of it as text."""

from __future__ import annotations

import codecs
from collections import deque
from collections.abc import Callable

DEFAULT_MAX_OUTPUT = 1 << 20
_Decoder = codecs.getincrementaldecoder("utf-8")
_SMALL_CHUNK = 4096


class Capture:
    """Holds `limit` bytes, and at most one chunk more."""

    def __init__(self, limit: int = DEFAULT_MAX_OUTPUT) -> None:
        self._limit = limit
        self._total = 0
        self._head = bytearray()
        self._tail: deque[bytes] = deque()
        self._tail_size = 0

    @property
    def truncated(self) -> bool:
        return self._total > self._limit

    def add(self, chunk: bytes) -> None:
        self._total += len(chunk)
        room = self._limit // 2 - len(self._head)
        if room > 0:
            self._head += chunk[:room]
            chunk = chunk[room:]
        self._tail_size += len(chunk)
        # An object for each of a million single bytes would take forty times the limit.
        if self._tail and len(self._tail[-1]) < _SMALL_CHUNK:
            self._tail[-1] += chunk
        else:
            self._tail.append(chunk)
        while self._tail and self._tail_size - len(self._tail[0]) >= self._limit - len(self._head):
            self._tail_size -= len(self._tail.popleft())

    def text(self) -> str:
        tail = b"".join(self._tail)
        if not self.truncated:
            return (self._head + tail).decode("utf-8", "replace")
        # The notice counts towards the limit, so a very small limit has none.
        notice = f"\n[... cut, of {self._total} bytes in all ...]\n"
        if self._limit < 4 * len(notice):
            notice = ""
        room = self._limit - len(self._head) - len(notice)
        tail = tail[len(tail) - room :]
        # A character that a cut has split is dropped. This decoder holds back one that is not complete.
        start = _Decoder("replace").decode(self._head)
        for _ in range(3):
            if tail and 0x80 <= tail[0] < 0xC0:
                tail = tail[1:]
        return start + notice + tail.decode("utf-8", "replace")


class Output:
    """A task's output. An exception from the listener is passed on, and the listener is then not called again."""

    def __init__(self, limit: int, listener: Callable[[str], object] | None) -> None:
        self.capture = Capture(limit)
        self.listener = listener
        self._decoder = _Decoder("replace")

    def add(self, chunk: bytes) -> None:
        self.capture.add(chunk)
        if self.listener is not None:
            self._tell(self._decoder.decode(chunk))

    def finish(self) -> None:
        self._tell(self._decoder.decode(b"", final=True))

    def _tell(self, text: str) -> None:
        if text and self.listener is not None:
            self.listener(text)
