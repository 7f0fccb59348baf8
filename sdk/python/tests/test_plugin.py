"""The plug-in, in a pytest of its own."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import pytest
from outside import DAEMON, SERVER, SLEEP, TENURE, Program, eventually, is_alive, processes_in

PROLOGUE = f"""
import os, subprocess, sys, time, pytest
from pathlib import Path
sys.path.append({os.path.dirname(__file__)!r})
from outside import eventually, is_alive
SLEEP, DAEMON, SERVER = {(SLEEP, DAEMON, SERVER)!r}

def daemon(name):
    subprocess.run(f"{{DAEMON}} >{{name}}", shell=True)
    return int(Path(name).read_text())
"""
PYTEST = str(Path(sys.prefix, "bin/pytest"))
WAYS = {
    "script": [PYTEST],
    "module": [sys.executable, "-m", "pytest"],
    "xdist": [PYTEST, "-n", "2"],
    "main": [sys.executable, "-c", "import sys, tenure, pytest; open('host', 'x'); sys.exit(pytest.main())"],
}


def write_tests(source):
    Path("test_it.py").write_text(PROLOGUE + textwrap.dedent(source))
    Path("pytest.ini").write_text("[pytest]\n")


def run_pytest(source, *arguments, way="script"):
    """Returns the exit status, the output, and the complaint against each test that has one."""
    write_tests(source)
    command = [*WAYS[way], "--junitxml=results.xml", "--basetemp=tmp", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100, start_new_session=True, check=False)
    print(done.stdout, done.stderr)
    complaints = {}
    for case in ElementTree.parse("results.xml").iter("testcase"):
        for problem in [*case.iter("failure"), *case.iter("error")]:
            complaints[case.get("name")] = f"{problem.tag}: {problem.text}"
    return done.returncode, done.stdout, complaints


def test_it_does_nothing_unless_it_is_used(world):
    source = """
        def test_it():
            assert [name for name in sys.modules if name.startswith("tenure")] == ["tenure", "tenure._pytest_plugin"]
            assert not any(name.startswith("TENURE_PYTEST") for name in os.environ)
            with pytest.raises(ChildProcessError):
                os.wait()
    """
    assert run_pytest(source)[0] == 0
    assert not (world / "state").exists()


def test_the_fixtures_are_a_session_for_each_test_and_one_for_each_worker():
    source = """
        @pytest.mark.parametrize("number", range(6))
        def test_it(tenure, tenure_worker, number):
            for earlier in Path().glob(f"{os.getpid()}-*"):
                assert not is_alive(earlier.read_text())
            pid = tenure.run(DAEMON, background="keep").output
            assert is_alive(pid)
            Path(f"{os.getpid()}-{number}").write_text(pid)
            assert tenure_worker.serve("web", SERVER).record["lease"]["generation"] == 1
    """
    assert run_pytest(source, way="xdist")[0] == 0
    records = json.loads(subprocess.check_output([TENURE, "history", "--all", "--json"]))
    titles = sorted(record["labels"]["tenure.holds"] for record in records if "tenure.holds" in record["labels"])
    assert titles == ["pytest gw0", "pytest gw1", *(f"test_it.py::test_it[{number}]" for number in range(6))]


@pytest.mark.parametrize("way", WAYS)
def test_a_leak_fails_its_test_alone_and_is_named_and_ended(way):
    source = """
        def test_innocent_before():
            subprocess.run(["true"])

        def test_child():
            Path("child").write_text(str(subprocess.Popen(SLEEP.split()).pid))

        def test_daemon():
            daemon("daemon")

        def test_innocent_after():
            if "PYTEST_XDIST_WORKER" not in os.environ:
                assert not is_alive(Path("child").read_text()) and not is_alive(Path("daemon").read_text())
    """
    with subprocess.Popen(SLEEP.split()) as bystander:
        try:
            status, output, complaints = run_pytest(source, "--tenure-leaks", way=way)
            assert bystander.poll() is None
        finally:
            bystander.kill()
    assert status == 1 and " 2 failed, 2 passed in " in output
    assert sorted(complaints) == ["test_child", "test_daemon"]
    for name in ("child", "daemon"):
        pid = int(Path(name).read_text())
        assert complaints[f"test_{name}"] == f"failure: test_it.py::test_{name} leaked 1 process: pid {pid}: {SLEEP}"
        assert not is_alive(pid)


def test_workers_are_not_blamed_for_each_other():
    source = """
        def test_leaks():
            eventually(Path("begun").exists)
            daemon("daemon")

        def test_runs_meanwhile():
            Path("begun").touch()
            eventually(lambda: Path("daemon").exists() and Path("daemon").read_text())
            eventually(lambda: not is_alive(Path("daemon").read_text()))
    """
    assert list(run_pytest(source, "--tenure-leaks", way="xdist")[2]) == ["test_leaks"]


def test_what_is_cleaned_up_or_owned_is_no_leak():
    source = """
        import multiprocessing

        at_import = subprocess.Popen(SLEEP.split())

        @pytest.fixture(scope="module")
        def server():
            # It makes an orphan later, in the middle of a test.
            line = f"read _; ({SLEEP} & echo $!); {SLEEP}"
            process = subprocess.Popen(line, shell=True, stdin=-1, stdout=-1, start_new_session=True)
            yield process
            os.killpg(process.pid, 15)

        @pytest.fixture
        def child():
            yield (process := subprocess.Popen(SLEEP.split()))
            process.terminate()

        def test_function_fixture(child, server):
            assert child.poll() is None

        def test_wider_fixture(server):
            server.stdin.close()
            Path("late").write_bytes(server.stdout.readline())

        def test_it_lives_on(server):
            assert server.poll() is None and is_alive(Path("late").read_text()) and at_import.poll() is None

        def test_a_daemon_that_is_killed_goes_away():
            os.kill(pid := daemon("killed"), 9)
            eventually(lambda: not os.path.exists(f"/proc/{pid}"))

        def test_sessions(tenure, tenure_worker):
            global job
            for session in (tenure, tenure_worker):
                session.run(DAEMON, background="keep")
                session.serve("web", SERVER)
                job = session.start(SLEEP)

        @pytest.mark.parametrize("method", ["spawn", "forkserver"])
        def test_multiprocessing(method):
            with multiprocessing.get_context(method).Pool(1) as pool:
                assert pool.apply(abs, [-1]) == 1

        @pytest.mark.tenure_allow_leaks
        def test_allowed():
            daemon("allowed")

        def test_those_live_on(tenure_worker):
            assert job.wait(0) is None and len(tenure_worker.report()["retained"]) == 2
            assert is_alive(Path("allowed").read_text())
    """
    status, _, complaints = run_pytest(source, "--tenure-leaks", "--strict-markers")
    assert (status, complaints) == (0, {})
    assert not is_alive(Path("allowed").read_text())


@pytest.mark.parametrize("way", ["script", "xdist"])
def test_a_wider_fixtures_leak_fails_the_run_and_no_test(way):
    source = """
        @pytest.fixture(scope="module")
        def careless():
            daemon("set-up")
            yield
            daemon("torn-down")

        def test_innocent(careless):
            assert is_alive(Path("set-up").read_text())
    """
    status, output, complaints = run_pytest(source, "--tenure-leaks", way=way)
    assert (status, complaints) == (1, {})
    assert "the fixture careless leaked 2 processes" in output
    for name in ("set-up", "torn-down"):
        assert f"pid {int(Path(name).read_text())}: {SLEEP}" in output


def test_harder_leaks():
    source = """
        def test_stubborn():
            subprocess.run(f"trap '' TERM; {DAEMON}", shell=True)

        def test_fork():
            if os.fork() == 0:
                time.sleep(120)
                os._exit(0)

        def test_session():
            import tenure
            tenure.session("forgotten").start(SLEEP)

        @pytest.mark.xfail
        def test_expected_to_fail():
            daemon("xfail")
            assert False

        def test_innocent():
            assert Path("xfail").exists()
    """
    _, _, complaints = run_pytest(source, "--tenure-leaks")
    assert sorted(complaints) == ["test_expected_to_fail", "test_fork", "test_session", "test_stubborn"]
    assert "could not be ended" not in complaints["test_stubborn"]
    assert "the Tenure session forgotten" in complaints["test_session"]


@pytest.mark.parametrize(("way", "victim"), [("script", "started"), ("script", "tests"), ("xdist", "started")])
def test_nothing_is_left_when_pytest_is_killed(world, way, victim):
    write_tests("""
        def test_it():
            daemon("daemon")
            Path("tests.tmp").write_text(str(os.getpid()))
            Path("tests.tmp").rename("tests")
            time.sleep(120)
    """)
    with Program("os.execv(sys.argv[1], sys.argv[1:])", *WAYS[way], "--tenure-leaks") as program:
        eventually(Path("tests").exists)
        assert is_alive(Path("daemon").read_text())
        os.kill(program.pid if victim == "started" else int(Path("tests").read_text()), signal.SIGKILL)
        eventually(lambda: not processes_in(world))
        assert program.wait() == -signal.SIGKILL


def test_the_flag_can_come_from_the_config_and_needs_the_executable(monkeypatch):
    source = "def test_it(): daemon('daemon')"
    monkeypatch.setenv("PYTEST_ADDOPTS", "--tenure-leaks")
    monkeypatch.setenv("TENURE_DEFAULT_TIMEOUT", "1ms")
    assert list(run_pytest(source)[2]) == ["test_it"]
    monkeypatch.setenv("TENURE_EXECUTABLE", "/no/such/tenure")
    done = subprocess.run([PYTEST], capture_output=True, text=True, check=False)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR and "/no/such/tenure" in done.stderr


def test_a_child_of_the_fork_server_can_be_a_leak():
    source = """
        import multiprocessing

        def test_it():
            process = multiprocessing.get_context("forkserver").Process(target=time.sleep, args=[120], daemon=True)
            process.start()
            Path("child").write_text(str(process.pid))
    """
    complaints = run_pytest(source, "--tenure-leaks")[2]
    assert f"leaked 1 process: pid {Path('child').read_text()}:" in complaints["test_it"]
