"""The hooks of `--tenure-leaks`."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Generator, Sequence
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from .guard import adopt_orphans, guard_command, keeper
from .owners import Owner, Owners

Wrapper = Generator[None, Any, None]


def complaint(owner: Owner, leaks: list[str]) -> str:
    count = "1 process" if len(leaks) == 1 else f"{len(leaks)} processes"
    return f"{owner.name} leaked {count}: " + ("\n  " if len(leaks) > 1 else "") + "\n  ".join(leaks)


class LeakCheck:
    def __init__(self, config: pytest.Config) -> None:
        self._guard_command = guard_command()
        root = keeper()
        if root is None:
            config.add_cleanup(adopt_orphans())
        self._owners = Owners(root or os.getpid())
        config.add_cleanup(self._owners.close)
        self._tests: dict[pytest.Item, Owner] = {}
        self._fixtures: dict[object, Owner] = {}
        # Leaks that are no fault of the test that happens to be running.
        self._other_leaks: list[str] = []

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        """Each local worker gets a keeper of its own, or the orphans of all would go to one place."""
        for spec in specs:
            if spec.popen and not spec.via:
                spec.python = f"{shlex.join(self._guard_command)} {spec.python or shlex.quote(sys.executable)}"

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest) -> Wrapper:
        if request.scope == "function":
            yield
            return
        owner = self._fixtures[fixturedef] = self._owners.add(f"the fixture {fixturedef.argname}")
        self._owners.begin_turn(owner)
        yield
        self._owners.end_turn(owner)
        # Finalizers run in reverse, so this one comes just before the fixture's own.
        request.addfinalizer(lambda: self._owners.begin_turn(owner))

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[object]) -> None:
        if owner := self._fixtures.pop(fixturedef, None):
            self._finish_apart(owner)

    def _finish_apart(self, owner: Owner) -> None:
        if leaks := self._owners.finish(owner):
            self._other_leaks.append(complaint(owner, leaks))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Wrapper:
        is_allowed = item.get_closest_marker("tenure_allow_leaks") is not None
        self._tests[item] = self._owners.run if is_allowed else self._owners.add(item.nodeid)
        self._owners.begin_turn(self._tests[item])
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Wrapper:
        """A function's fixtures may still end its processes, so the check comes after their teardown."""
        report = (yield).get_result()
        if call.when != "teardown" or item not in self._tests:
            return
        owner = self._tests.pop(item)
        if owner is self._owners.run:
            self._owners.end_turn(owner)
        elif leaks := self._owners.finish(owner):
            if report.failed:
                report.sections.append(("Leaked processes", complaint(owner, leaks)))
            else:
                report.outcome, report.longrepr, report.tenure_leak = "failed", complaint(owner, leaks), True
                vars(report).pop("wasxfail", None)

    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        """Holds a test's reports back until after its teardown, so one that has leaked is never shown as passed.

        If another plug-in runs the test instead, the leak is an error of the teardown.
        """
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
        test, teardown = reports[-2:]
        if hasattr(teardown, "tenure_leak") and test.when == "call" and test.passed:
            test.outcome, test.longrepr = "failed", teardown.longrepr
            vars(test).pop("wasxfail", None)
            teardown.outcome, teardown.longrepr = "passed", None
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._other_leaks += getattr(node, "workeroutput", {}).get("tenure_leaks", [])

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # A test that was interrupted has had no report of its teardown.
        for owner in {*self._tests.values(), *self._owners.late_owners()} - {self._owners.run}:
            self._finish_apart(owner)
        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput["tenure_leaks"] = self._other_leaks
        elif self._other_leaks and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._other_leaks:
            terminalreporter.section("leaked processes, which fail the run", red=True)
            for text in self._other_leaks:
                terminalreporter.line(text)
