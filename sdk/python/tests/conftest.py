import os

import pytest
from outside import eventually, processes_in

import tenure


@pytest.fixture(autouse=True)
def world(tmp_path, monkeypatch):
    """A cleared environment and a state folder for each test, which must leave no process behind."""
    for name in list(os.environ):
        if not name.startswith("PYTEST_CURRENT"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("TENURE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    try:
        eventually(lambda: not processes_in(tmp_path))
    finally:
        assert processes_in(tmp_path) == {}


@pytest.fixture
def session(world):
    with tenure.session("test") as session:
        yield session
