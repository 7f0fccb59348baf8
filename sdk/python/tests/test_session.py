"""A session's life: its title, its end, and the death of its process."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from outside import (
    DAEMON,
    SERVER,
    SLEEP,
    TENURE,
    Program,
    eventually,
    first_line,
    is_alive,
    kill_guards,
    parent_of,
    processes_in,
)

import tenure

TITLES = ["", "--help", "a\0b", "\ud800\udcff", "é" * 1_000_000, "tests/a.py::test[x y/../z]\n", "@shared"]


@pytest.mark.parametrize("title", TITLES, ids=range(len(TITLES)))
def test_any_text_is_a_title_and_never_names_the_same_session(title):
    with tenure.session(title) as one, tenure.session(title) as other:
        assert one.name != other.name
        assert one.run("echo $TENURE_SESSION").output == f"{one.name}\n"


def test_an_end_spares_other_sessions(session):
    mine = session.run(DAEMON, background="keep").output
    with tenure.session("test") as other:
        theirs = other.run(DAEMON, background="keep").output
    assert is_alive(mine) and not is_alive(theirs)


def test_nothing_starts_after_the_end_and_the_report_stays(session):
    session.run("true")
    assert session.report()["verdict"] == "pass"
    session.run("false")
    session.end()
    session.end()
    with pytest.raises(tenure.DeniedError):
        session.run("touch ran")
    assert not os.path.exists("ran")
    assert session.report()["verdict"] == "fail"


def test_a_call_with_another_home_stays_in_its_session(world, monkeypatch):
    monkeypatch.delenv("TENURE_HOME")
    (world / "home").mkdir()
    with tenure.session() as session:
        first = session.run(DAEMON, background="keep", env={"HOME": str(world / "other")})
        monkeypatch.setenv("TENURE_HOME", str(world / "elsewhere"))
        monkeypatch.setenv("TENURE_SESSION", "stranger")
        second = session.run(DAEMON, background="keep")
        assert is_alive(first.output) and is_alive(second.output)
    assert not is_alive(first.output) and not is_alive(second.output)


def test_a_call_stays_in_its_state_folder_when_that_variable_goes(session, monkeypatch):
    monkeypatch.delenv("TENURE_HOME")
    daemon = session.run(DAEMON, background="keep").output
    session.end()
    assert not is_alive(daemon)


def test_fifty_sessions_end_when_their_process_is_killed(world):
    source = """
        from concurrent.futures import ThreadPoolExecutor

        def work(number):
            session = tenure.session(f"agent {number}", grace=1)
            kept = session.run(DAEMON, background="keep").output
            session.serve("worker", f"{DAEMON} >{number}; echo ready; {SLEEP}", ready="log:ready")
            session.start(f"trap '' TERM; {SLEEP}")
            return f"{int(kept)} {int(open(str(number)).read())}"

        # The threads that have started the sessions are gone before anything is judged.
        with ThreadPoolExecutor(50) as pool:
            daemons = list(pool.map(work, range(50)))
        print(*daemons)
        input()
    """
    with subprocess.Popen(SLEEP.split(), cwd="/", env={}) as bystander:
        try:
            with Program(source) as program:
                daemons = program.line().split()
                assert len(daemons) == 100 and all(map(is_alive, daemons))
                eventually(lambda: list(processes_in(world).values()).count(SLEEP.encode()) == 200)
                program.kill()
                eventually(lambda: not processes_in(world))
            assert not any(map(is_alive, daemons)) and bystander.poll() is None
        finally:
            bystander.kill()
    records = json.loads(subprocess.check_output([TENURE, "history", "--all", "--json"]))
    holders = [record for record in records if "tenure.holds" in record["labels"]]
    assert [record["cleanup"]["state"] for record in holders] == ["clean"] * 50


def test_nothing_is_left_by_the_time_that_a_program_exits():
    source = """print(tenure.session(grace=0.5).run(f"trap '' TERM; {DAEMON}", background="keep").output)"""
    with Program(source) as program:
        daemon = program.line()
        assert program.wait() == 0 and not is_alive(daemon)


@pytest.mark.parametrize("on_term", ["SIG_DFL", "SIG_IGN"])
@pytest.mark.parametrize(("ending", "verdict"), [("", "pass"), ("1 / 0", "unknown")])
def test_a_session_that_its_program_has_left_by_a_crash_has_not_passed(on_term, ending, verdict):
    start = f"signal.signal(signal.SIGTERM, signal.{on_term}); session = tenure.session()"
    with Program(f"{start}; session.run('true'); print(session.name); {ending}") as program:
        name = program.line()
        program.wait()
    report = subprocess.run([TENURE, "report", "--json", "--session", name], stdout=subprocess.PIPE, check=False)
    assert json.loads(report.stdout)["verdict"] == verdict


FORKS = """
    session = tenure.session()
    print(session.run(DAEMON, background="keep").output.strip())
    if os.fork() == 0:
        signal.alarm(120)
        print(os.getpid())
        input()
        os._exit(0)
"""


def test_a_session_ends_with_its_process_though_a_forked_child_lives():
    with Program(FORKS + "    signal.pause()") as program:
        daemon, child = program.line(), program.line()
        program.kill()
        eventually(lambda: not is_alive(daemon))
        assert is_alive(child)


def test_a_forked_child_does_not_hold_up_the_end():
    with Program(FORKS + "    session.end(); sys.stdout.write('ended\\n')") as program:
        daemon, *others = program.line(), program.line(), program.line()
        program.wait()
        assert not is_alive(daemon) and is_alive(min(others))


def test_a_forked_child_can_use_a_session_and_does_not_end_it():
    source = """
        with tenure.session() as session:
            print(session.run(DAEMON, background="keep").output.strip())
            with session.serve("web", SERVER).bound():
                if os.fork() == 0:
                    sys.exit(session.run("exit 5").exit_code)
                status = os.waitstatus_to_exitcode(os.wait()[1])
            print(status, session.run("true").ok)
            input()
    """
    with Program(source) as program:
        daemon = program.line()
        assert program.line() == "5 True" and is_alive(daemon)


def test_a_forked_child_does_not_hold_a_commands_input_open():
    source = """
        job = tenure.session().start("cat go >/dev/null; wc -c", input=bytes(1_000_000))
        if os.fork() == 0:
            signal.alarm(120)
            sys.stdin.read()
            os._exit(0)
        open("go", "w").close()
        print(job.wait().output)
    """
    os.mkfifo("go")
    with Program(source) as program:
        assert program.line() == "1000000"


def test_an_end_that_is_not_proven_raises_and_still_ends_the_rest(world):
    session = tenure.session()
    # Until the holder's command has been executed, it has its keeper's title.
    [holder] = eventually(lambda: [pid for pid, command in processes_in(world).items() if command.endswith(b"__hold")])
    keeper = parent_of(holder)
    front = parent_of(keeper)
    daemon = first_line(session.start(f"{DAEMON}; {SLEEP}"))
    kill_guards(front, keeper)
    for _ in range(2):
        with pytest.raises(tenure.UnknownError):
            session.end()
    assert not is_alive(daemon)


def test_an_end_raises_if_a_service_is_not_proven_gone(world):
    session = tenure.session(flags=["--backend=subreaper"])
    session.serve(
        "web", ["sh", "-c", 'echo $PPID $(cut -d " " -f 4 /proc/$PPID/stat) >guards; exec "$@"', "-", *SERVER]
    )
    keeper, front = map(int, Path("guards").read_text().split())
    kill_guards(front, keeper)
    with pytest.raises(tenure.UnknownError, match="not proven") as caught:
        session.end()
    assert caught.value.record["cleanup"]["state"] != "clean"


def test_importing_starts_no_thread_and_sets_no_handler():
    source = """
        import threading
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        from tenure import *
        print(threading.active_count(), handlers == [signal.getsignal(number) for number in signal.valid_signals()])
    """
    with Program(source) as program:
        assert program.line() == "1 True"


def test_a_call_with_another_home_stays_in_the_state_folder_in_the_temp_folder(world, monkeypatch):
    monkeypatch.delenv("TENURE_HOME")
    monkeypatch.setenv("HOME", "/dev/null")
    monkeypatch.setenv("TMPDIR", str(world))
    (world / "other").mkdir()
    with tenure.session() as session:
        first = session.run(DAEMON, background="keep", env={"HOME": str(world / "other")})
        monkeypatch.setenv("TMPDIR", str(world / "other"))
        second = session.run(DAEMON, background="keep")
        assert is_alive(first.output) and is_alive(second.output)
    assert not is_alive(first.output) and not is_alive(second.output)


def test_a_session_can_choose_its_state_folder_and_a_call_cannot(world):
    with tenure.session(env={"TENURE_HOME": "own"}) as session:
        assert session.run("echo $TENURE_HOME", cwd="/").output == f"{world}/own\n"
        daemon = session.run(DAEMON, background="keep").output
        with pytest.raises(tenure.UsageError, match="TENURE_HOME"):
            session.run("true", env={"TENURE_HOME": "another"})
    assert not is_alive(daemon) and session.report()["verdict"] == "pass"
    assert not (world / "state").exists()
