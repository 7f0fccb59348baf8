"""Finds the descendants of a process in /proc, and signals one without the risk of hitting a stranger."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple


class Descendant(NamedTuple):
    """With its start time, it is not mistaken for a later process that gets the same PID."""

    pid: int
    start: int


class Status(NamedTuple):
    parent: int
    start: int
    is_alive: bool


# The live descendants, each after its parent and with that parent's PID.
Tree = dict[Descendant, int]


def read(pid: int, name: str) -> bytes:
    """Empty if the process has gone, or hides this file."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def status_of(pid: int) -> Status | None:
    fields = read(pid, "stat").rpartition(b")")[2].split()
    if not fields:
        return None
    # A process whose first thread has exited looks like a zombie, though its other threads run on.
    is_alive = fields[0] not in (b"Z", b"X") or int(fields[17]) > 1
    return Status(int(fields[1]), int(fields[19]), is_alive)


def command_of(process: Descendant) -> str:
    text = read(process.pid, "cmdline").replace(b"\0", b" ").strip() or read(process.pid, "comm").strip()
    return text.decode(errors="replace")


def variable_of(process: Descendant, name: str) -> str | None:
    """As it was when the process last called `exec`."""
    for entry in read(process.pid, "environ").decode(errors="replace").split("\0"):
        if entry.startswith(f"{name}="):
            return entry.partition("=")[2]
    return None


def listed_children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return []
    return [int(child) for thread in threads for child in read(pid, f"task/{thread}/children").split()]


def children_finder() -> Callable[[int], list[int]]:
    """Where the kernel keeps no lists of children, it takes a look at every process."""
    if os.path.exists(f"/proc/self/task/{os.getpid()}/children"):
        return listed_children
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        if status := status_of(int(name)):
            children.setdefault(status.parent, []).append(int(name))
    return lambda pid: children.get(pid, [])


def look(root: int) -> tuple[Tree, set[int]]:
    """Also returns every PID that was listed, alive or not."""
    children_of = children_finder()
    tree: Tree = {}
    listed: set[int] = set()
    parents = [root]
    for parent in parents:
        for pid in children_of(parent):
            listed.add(pid)
            status = status_of(pid)
            # The PID may have changed hands since it was listed, so the process itself must name this parent.
            if status is not None and status.parent == parent and status.is_alive:
                tree[Descendant(pid, status.start)] = parent
                parents.append(pid)
    return tree, listed


def descendants_of(root: int) -> Tree:
    """One look misses an orphan that moves up to the root meanwhile, so it goes on until two agree."""
    previous = look(root)
    seen = dict(previous[0])
    for _ in range(10):
        latest = look(root)
        if latest == previous:
            return latest[0]
        seen.update(latest[0])
        previous = latest
    return seen


def send(process: Descendant, number: signal.Signals) -> None:
    """The descriptor is opened before the start time is checked, so it can't belong to a successor."""
    try:
        descriptor = os.pidfd_open(process.pid)
    except (AttributeError, OSError):
        descriptor = None
    status = status_of(process.pid)
    with suppress(ProcessLookupError, PermissionError):
        if status is not None and status.start == process.start:
            if descriptor is None:
                os.kill(process.pid, number)
            else:
                signal.pidfd_send_signal(descriptor, number)
    if descriptor is not None:
        os.close(descriptor)
