"""Decides which test or fixture each descendant of pytest belongs to, and ends what an owner has left."""

from __future__ import annotations

import os
import re
import signal
import time
from dataclasses import dataclass

from .._session import open_sessions
from .descendants import Descendant, command_of, descendants_of, send, variable_of

OWNER = "TENURE_PYTEST_OWNER"
# A test may have signalled a process without waiting for it.
SECONDS_TO_EXIT = 1
SECONDS_OF_GRACE = 2
SECONDS_TO_DIE = 5
# Tenure gives these titles to the guards of a lease, which ends with its session.
LEASE = re.compile(r"tenure (serve|keeper) [0-9][0-9a-z]{11}")
# `multiprocessing` starts these once, and keeps them until Python exits.
HELPER = re.compile(r" -c (import sys; )?from multiprocessing\.(resource_tracker|forkserver) import main")


@dataclass(eq=False)
class Owner:
    """A test, a fixture of a wider scope, or the run."""

    name: str
    mark: str
    is_over: bool = False


class Owners:
    """A new process belongs to its parent's owner, an orphan to the one in its variables, and others to the current."""

    def __init__(self, root: int) -> None:
        self._root = root
        self._by_mark: dict[str, Owner] = {}
        self._by_process: dict[Descendant, Owner] = {}
        self._prefix = os.urandom(4).hex()
        self._outer_mark = os.environ.get(OWNER)
        # Nothing of this owner's is ever a leak.
        self.run = self.add("the run")
        self._turns = [self.run]

    def add(self, name: str) -> Owner:
        owner = Owner(name, f"{self._prefix}-{len(self._by_mark)}")
        self._by_mark[owner.mark] = owner
        return owner

    def begin_turn(self, owner: Owner) -> None:
        self._claim()
        self._turns.append(owner)
        os.environ[OWNER] = owner.mark

    def end_turn(self, owner: Owner) -> None:
        self._claim()
        if owner in self._turns[1:]:
            self._turns.remove(owner)
        os.environ[OWNER] = self._turns[-1].mark

    def close(self) -> None:
        os.environ.pop(OWNER, None)
        if self._outer_mark is not None:
            os.environ[OWNER] = self._outer_mark

    def _claim(self) -> None:
        owners: dict[Descendant, Owner] = {}
        by_pid: dict[int, Owner] = {}
        tree = descendants_of(self._root)
        # What a session holds is no leak. If the session itself is one, its holder shows that.
        held = running_tasks()
        for process, parent in tree.items():
            if process.pid == os.getpid():
                continue
            # A process that has just been forked does not have its own title yet, so that is read each time.
            title = "" if parent in by_pid else command_of(process)
            if parent in held or process.pid in held or LEASE.fullmatch(title):
                held.add(process.pid)
            # The fork server's own children have its title too.
            elif parent != os.getpid() or not HELPER.search(title):
                owner = self._by_process.get(process) or by_pid.get(parent) or self._first_owner(process, parent)
                owners[process] = by_pid[process.pid] = owner
        self._by_process = owners

    def _first_owner(self, process: Descendant, parent: int) -> Owner:
        # An orphan may come from an earlier owner's process, as when a fixture's server goes into the background.
        mark = variable_of(process, OWNER) if parent == self._root else None
        return self._by_mark.get(mark or "", self._turns[-1])

    def _left_by(self, owner: Owner) -> list[Descendant]:
        return [process for process, its_owner in self._by_process.items() if its_owner is owner]

    def _wait_for_end(self, owner: Owner, seconds: float, number: signal.Signals | None = None) -> list[Descendant]:
        """Sends the signal once to each of the owner's processes, also to new ones. Returns those that are left."""
        deadline = time.monotonic() + seconds
        signalled: set[Descendant] = set()
        while (left := self._left_by(owner)) and time.monotonic() < deadline:
            if number is not None:
                for process in left:
                    if process not in signalled:
                        send(process, number)
                signalled.update(left)
            time.sleep(0.01)
            self._claim()
        return left

    def finish(self, owner: Owner) -> list[str]:
        """Ends its turn and all that it has left. Returns a line for each process."""
        owner.is_over = True
        self._turns.append(owner)
        self._claim()
        leaks = {process: describe(process) for process in self._wait_for_end(owner, SECONDS_TO_EXIT)}
        self._wait_for_end(owner, SECONDS_OF_GRACE, signal.SIGTERM)
        survivors = self._wait_for_end(owner, SECONDS_TO_DIE, signal.SIGKILL)
        for process in survivors:
            leaks[process] = f"{describe(process)} (it could not be ended)"
            self._by_process[process] = self.run
        self._turns = [turn for turn in self._turns if turn is not owner]
        os.environ[OWNER] = self._turns[-1].mark
        return list(leaks.values())

    def late_owners(self) -> set[Owner]:
        """Those that were finished, and have since turned out to have left something."""
        return {owner for owner in self._by_process.values() if owner.is_over}


def running_tasks() -> set[int]:
    processes = [process for each in list(open_sessions) for process in list(each._client.tasks)]
    return {process.popen.pid for process in processes if process.was_started}


def describe(process: Descendant) -> str:
    for each in list(open_sessions):
        if each._holder.pid == process.pid:
            return f"pid {process.pid}: the Tenure session {each.name}, which was not ended"
    command = command_of(process)
    return f"pid {process.pid}: {command if command.isprintable() else repr(command)}"[:300]
