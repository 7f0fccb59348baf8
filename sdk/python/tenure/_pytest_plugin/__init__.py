"""The plug-in for pytest. Every run loads this file, so it imports the rest only when that is used."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .._session import Session


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("tenure").addoption(
        "--tenure-leaks", action="store_true", help="Fail a test that leaves a process running, and end that process"
    )


# It comes before pytest redirects the output and before any conftest.py runs, since it may start pytest again.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, object, None]:
    if getattr(early_config.known_args_namespace, "tenure_leaks", False):
        from .guard import start_again_under_tenure

        start_again_under_tenure()
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "tenure_allow_leaks: --tenure-leaks lets this test's processes run on")
    if config.getoption("tenure_leaks"):
        from .leaks import LeakCheck

        config.pluginmanager.register(LeakCheck(config), "tenure-leaks")


@pytest.fixture(scope="session")
def tenure_worker() -> Iterator[Session]:
    """A Tenure session for the whole run, or under xdist for this worker."""
    from .._session import session

    with session(f"pytest {os.environ.get('PYTEST_XDIST_WORKER', '')}".strip()) as worker:
        yield worker


@pytest.fixture
def tenure(request: pytest.FixtureRequest) -> Iterator[Session]:
    """A Tenure session that ends with this test."""
    from .._session import session

    with session(request.node.nodeid) as own:
        yield own
