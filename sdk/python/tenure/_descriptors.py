"""Descriptors that a forked child does not keep.

`exec` closes them anyway, but a child of `multiprocessing` never calls it. If that held the writing end of a pipe, a
command would wait for the end of its input for as long as the child lived.
"""

from __future__ import annotations

import os
import threading

# A fork waits for this lock, so it never comes between the making of a descriptor and its entry in the set.
no_fork = threading.RLock()
_open: set[Descriptor] = set()


class Descriptor:
    """It can be closed twice, which would otherwise close a stranger's file that has got the same number."""

    def __init__(self, number: int) -> None:
        self.number = number
        _open.add(self)

    @property
    def is_open(self) -> bool:
        return self.number >= 0

    def close(self) -> None:
        with no_fork:
            _open.discard(self)
            number, self.number = self.number, -1
            if number >= 0:
                os.close(number)


def pipe() -> tuple[Descriptor, Descriptor]:
    """The reading end and the writing end."""
    with no_fork:
        reader, writer = os.pipe()
        return Descriptor(reader), Descriptor(writer)


def _close_in_child() -> None:
    for descriptor in list(_open):
        descriptor.close()
    no_fork.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=_close_in_child)
