"""Bad input, and an executable that is missing or too old."""

import os
import pickle
import subprocess

import pytest
from outside import TENURE, Program

import tenure

OLDER = os.environ.get("TENURE_TEST_OLDER")


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_a_missing_executable(monkeypatch):
    with pytest.raises(tenure.ExecutableNotFoundError, match="/no/such/tenure"):
        tenure.session(executable="/no/such/tenure")
    monkeypatch.setenv("TENURE_EXECUTABLE", "no-such-tenure")
    with pytest.raises(tenure.ExecutableNotFoundError, match="no-such-tenure"):
        tenure.session()
    tenure.session(executable=TENURE).end()


def test_the_wheels_executable_comes_before_the_one_on_path(world, monkeypatch):
    script(world / "tenure", "exit 1")
    monkeypatch.setenv("PATH", f"{world}:/usr/bin:/bin")
    with tenure.session() as session:
        assert os.path.samefile(session.run("readlink /proc/$PPID/exe").output.strip(), TENURE)


def test_a_copy_of_the_library_uses_the_executable_on_path(world, monkeypatch):
    subprocess.run(["cp", "-r", os.path.dirname(tenure.__file__), world], check=True)
    source = (
        "print(tenure.__file__)\ntry: print(tenure.session().run('true').ok)\nexcept tenure.TenureError as e: print(e)"
    )
    (world / "bin").mkdir()
    monkeypatch.setenv("PATH", str(world / "bin"))
    with Program(source) as program:
        assert program.line().startswith(str(world)) and "pip install tenure" in program.line()
    (world / "bin/tenure").symlink_to(TENURE)
    with Program(source) as program:
        assert program.line() and program.line() == "True"


def test_an_executable_that_does_not_know_the_verb(world):
    older = script(world / "older", f"exec {TENURE} session unheard-of")
    with pytest.raises(tenure.ExecutableTooOldError, match="unrecognized subcommand"):
        tenure.session(executable=older)


@pytest.mark.skipif(not OLDER, reason="TENURE_TEST_OLDER names no older executable")
def test_an_older_release():
    with pytest.raises(tenure.ExecutableTooOldError, match="unrecognized subcommand 'hold'"):
        tenure.session(executable=OLDER)


def test_windows_is_refused_without_the_modules_that_it_lacks():
    source = """
        import asyncio, shutil
        loop = asyncio.new_event_loop()
        sys.platform, sys.modules["fcntl"], sys.modules["termios"] = "win32", None, None
        for begin in (tenure.session, lambda: loop.run_until_complete(tenure.aio.session().__aenter__())):
            try:
                begin()
            except tenure.UnsupportedError as error:
                print(error)
    """
    with Program(source) as program:
        assert "not supported on Windows" in program.line() and "not supported on Windows" in program.line()


BAD = [
    ({"timeout": "soon"}, "soon"),
    ({"timeout": -1}, "-1"),
    ({"timeout": float("nan")}, "nan"),
    ({"memory": "lots"}, "lots"),
    ({"name": "a b"}, "a b"),
    ({"cwd": "/no/such/folder"}, "/no/such/folder"),
    ({"flags": ["--unheard-of"]}, "--unheard-of"),
    ({"flags": "--fence"}, "list"),
    ({"image": "alpine", "mounts": ["/no/such/folder:/x"]}, "/no/such/folder"),
    ({"share_ports": [70000]}, "70000"),
    ({"timeuot": 1}, "timeuot"),
    ({"background": "leave"}, "leave"),
    ({"max_output": -1}, "max_output"),
    ({"env": {"A": 1}}, "variable"),
    ({"env": {"A": "\0"}}, "null"),
    ({"on_output": "log"}, "on_output"),
    ({"fence": "no"}, "fence"),
    ({"input": 5}, "input"),
    ({"input": "\ud800"}, "input"),
]


@pytest.mark.parametrize(("options", "words"), BAD, ids=ascii)
def test_a_bad_option_runs_nothing(session, options, words, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "unix:///no/such/socket")
    for call in (session.run, session.start):
        with pytest.raises(tenure.UsageError, match=words):
            call("touch ran", **options)
    assert not os.path.exists("ran")


@pytest.mark.parametrize("command", [[], None, ["echo", 1], "a\0b", "x" * 3_000_000], ids=lambda it: ascii(it)[:20])
def test_a_bad_command(session, command):
    with pytest.raises(tenure.UsageError):
        session.run(command)


def test_a_denied_verb_has_tenures_message(session):
    subprocess.run([TENURE, "session", "end", session.name], check=True)
    with pytest.raises(tenure.DeniedError, match=session.name):
        session.serve("web", "touch ran")
    with pytest.raises(tenure.DeniedError, match=session.name):
        session.run("touch ran")
    assert not os.path.exists("ran")


def test_an_error_can_cross_to_another_process():
    error = pickle.loads(pickle.dumps(tenure.FailedError("words", {"id": "1"})))
    assert (type(error), str(error), error.record, error.kind) == (tenure.FailedError, "words", {"id": "1"}, "failed")
