"""`Session.run`: results, options, input and output."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from outside import DAEMON, SLEEP, Program, eventually, is_alive

import tenure


@pytest.fixture(params=["with pidfd", "without pidfd"])
def either_way(request, monkeypatch):
    """Only Linux has the descriptor that announces an exit."""
    if request.param == "without pidfd":
        monkeypatch.delattr(os, "pidfd_open", raising=False)


def test_a_result_has_the_status_the_merged_output_and_the_record(session, either_way):
    result = session.run("echo out; echo err >&2; exit 7", name="unit", labels={"k": "-v"})
    assert (result.exit_code, result.outcome, result.output) == (7, "failed", "out\nerr\n")
    assert not result.ok and not result.truncated
    assert (result.record["session"], result.record["name"]) == (session.name, "unit")
    assert result.record["labels"] == {"k": "-v"}


def test_a_list_does_not_go_to_the_shell(session, world):
    result = session.run(["echo", "$HOME;", world])
    assert result.ok and result.output == f"$HOME; {world}\n"


def test_a_signal_and_a_missing_program_are_results(session):
    assert session.run("kill -SEGV $$").exit_code == 128 + signal.SIGSEGV
    missing = session.run(["no-such-program"])
    assert (missing.exit_code, missing.outcome) == (127, "not_started")
    assert session.run("-x").exit_code == 127


def test_a_daemon_is_gone_when_the_call_returns(session):
    result = session.run(DAEMON)
    assert result.ok and not is_alive(result.output)


@pytest.mark.parametrize("timeout", [0.5, "500ms", timedelta(seconds=0.5), 1e-9])
def test_a_timeout_is_a_result_even_if_the_command_exits_0(session, timeout):
    result = session.run(f"trap 'exit 0' TERM; {DAEMON}; {SLEEP} & wait", timeout=timeout, grace=1)
    assert (result.outcome, result.exit_code, result.ok) == ("timed_out", 124, False)
    assert not any(is_alive(pid) for pid in result.output.split() if pid.isdigit())


def test_a_call_adds_to_the_defaults_of_its_session(world):
    (world / "a/b").mkdir(parents=True)
    with tenure.session(cwd="a", env={"A": "1", "B": "1"}, max_output=0) as session:
        assert session.run("echo lost").truncated
        result = session.run("echo $A $B $PATH; pwd", env={"B": "2"}, cwd="b", max_output=1000, timeout=None)
    assert result.output == f"1 2 /usr/bin:/bin\n{world}/a/b\n"


def test_caps_reach_the_record(session):
    # With private state and no cgroup of its own, a cap is sampled or left out. Either way the record names it.
    result = session.run("true", memory="1G", pids=500, best_effort=True, flags=["--backend", "subreaper"])
    assert result.ok
    assert sorted(result.record["containment"]["limits"].values()) == [500, 1 << 30]


def test_private_ports_give_another_network(session):
    inside = session.run("readlink /proc/self/ns/net", private_ports=True, best_effort=True)
    if not inside.record["containment"]["private_ports"]:
        pytest.skip("this machine can't make a private network")
    assert inside.output.splitlines()[-1] != os.readlink("/proc/self/ns/net")


def test_stdin_is_empty_unless_there_is_input():
    with Program("print(repr(tenure.session().run('cat').output))") as program:
        assert program.line() == "''"


@pytest.mark.parametrize("text", ["", "é\n", "line\n" * 2_000_000], ids=len)
def test_input_and_output_flow_at_once(session, text, either_way):
    assert session.run("cat", input=text, max_output=len(text) * 2).output == text


def test_input_that_is_not_read_harms_nothing():
    source = """
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        print(tenure.session().run("exec <&-; echo done", input=bytes(10_000_000)).output)
    """
    with Program(source) as program:
        assert program.line() == "done"


def test_bytes_that_are_not_utf8_are_replaced(session):
    heard = []
    assert session.run(r"printf 'a\377b\303'", on_output=heard.append).output == "a\ufffdb\ufffd"
    assert "".join(heard) == "a\ufffdb\ufffd"


def test_streaming_is_live_and_splits_no_character(session, world):
    os.mkfifo("go")
    heard = []

    def hear(text):
        heard.append(text)
        if text == "a":
            (world / "go").write_text("\n")

    assert session.run(r"printf 'a\342\202'; read _ <go; printf '\254'", on_output=hear, timeout=60).ok
    assert heard == ["a", "€"]


@pytest.mark.parametrize("limit", [0, 1, 7, 1000, 1001, 1002])
def test_cut_output_keeps_its_start_and_its_end(session, limit):
    heard = []
    text = "start" + "€" * 100_000 + "end"
    result = session.run("cat", input=text, max_output=limit, on_output=heard.append)
    assert result.truncated and len(result.output.encode()) <= limit and "\ufffd" not in result.output
    assert limit < 1000 or (result.output.startswith("start€") and result.output.endswith("€end"))
    assert "".join(heard) == text


def test_output_that_just_fits_is_whole(session):
    result = session.run("printf 12345", max_output=5)
    assert (result.output, result.truncated) == ("12345", False)


def test_endless_output_fits_in_a_small_address_space():
    source = """
        import resource
        session, total = tenure.session(), 0
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (size + (64 << 20), resource.RLIM_INFINITY))
        result = session.run("yes | head -c 500000000")
        print(result.ok, result.truncated, len(result.output))
    """
    with Program(source) as program:
        assert program.line() == f"True True {1 << 20}"


def test_the_output_of_earlier_calls_is_freed_at_once():
    source = """
        import gc, tracemalloc
        session = tenure.session()
        gc.disable()
        tracemalloc.start()
        for _ in range(10):
            session.run("head -c 1000000 /dev/zero")
        print(tracemalloc.get_traced_memory()[0])
    """
    with Program(source) as program:
        assert int(program.line()) < 1_000_000


@pytest.mark.parametrize("leftover", [SLEEP, "timeout 120 yes"])
def test_a_kept_job_that_holds_the_pipe_does_not_hold_up_the_call(session, world, leftover, either_way):
    assert session.run(f"setsid {leftover} & echo $! >pid", background="keep").ok
    pid = (world / "pid").read_text()
    assert is_alive(pid)
    session.end()
    assert not is_alive(pid)


def test_a_kept_job_can_write_later(session, world):
    os.mkfifo("go")
    session.run("(timeout 120 cat go && head -c 5000000 /dev/zero && touch wrote) &", background="keep")
    (world / "go").write_text("now")
    eventually((world / "wrote").exists)


def test_an_exception_in_the_listener_stops_the_tree(session):
    def hear(text):
        raise LookupError(text)

    with pytest.raises(LookupError) as caught:
        # It writes much as it stops, which must not block it.
        session.run(f"trap 'seq 100000; touch done; exit' TERM; {DAEMON}; {SLEEP} & wait", on_output=hear, grace=100)
    assert not is_alive(caught.value.args[0])
    assert os.path.exists("done")


@pytest.mark.parametrize("term", ["SIG_DFL", "SIG_IGN"])
def test_ctrl_c_stops_the_tree_before_it_is_raised(term):
    source = f"""
        signal.signal(signal.SIGTERM, signal.{term})
        session = tenure.session()
        try:
            session.run(f"trap '' INT TERM; {{DAEMON}}; {{SLEEP}}", on_output=sys.stdout.write, grace=0.2)
        except KeyboardInterrupt:
            print("interrupted")
        print(session.run("echo usable").output)
        input()
    """
    with Program(source) as program:
        daemon = program.line()
        os.killpg(program.pid, signal.SIGINT)
        assert program.line() == "interrupted"
        assert not is_alive(daemon)
        assert program.line() == "usable"


def test_a_command_that_signals_its_group_spares_the_program():
    with Program("print(tenure.session().run('kill -TERM 0; sleep 120').ok)") as program:
        assert program.line() == "False"


def test_a_killed_keeper_gives_no_success(session):
    result = session.run("kill -KILL $PPID; exit 0")
    assert (result.outcome, result.ok) == ("unknown", False)
    assert result.exit_code != 0


def test_a_program_that_ignores_sigchld_still_sees_a_failure():
    source = """
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        with tenure.session() as session:
            print(session.run("exit 3").exit_code)
    """
    with Program(source) as program:
        assert program.line() == "3"


def test_a_program_without_stdin_and_stderr_works():
    with Program("os.close(0); os.close(2); print(tenure.session().run('cat', input='hi').output)") as program:
        assert program.line() == "hi"


def test_a_success_needs_a_proven_cleanup(session):
    record = session.run("true").record
    for cleanup in (None, {"state": "unknown"}, {"state": "survivors"}):
        assert not tenure.Result(0, "succeeded", "", False, {**record, "cleanup": cleanup}).ok


def test_threads_share_a_session_and_leave_no_descriptor():
    before = len(os.listdir("/proc/self/fd")), threading.active_count()
    with tenure.session() as session, ThreadPoolExecutor(8) as pool:
        run = [sys.executable, "-S", "-c", "n = input(); print(n); raise SystemExit(int(n))"]
        results = list(pool.map(lambda number: session.run(run, input=str(number)), range(32)))
        session.run(f"{SLEEP} &", background="keep")
        session.start(SLEEP)
    assert [(result.exit_code, result.output) for result in results] == [(n, f"{n}\n") for n in range(32)]
    assert (len(os.listdir("/proc/self/fd")), threading.active_count()) == before


def test_a_success_needs_tenures_own_status_to_be_0(session):
    assert not tenure.Result(125, "succeeded", "", False, session.run("true").record).ok
    result = session.run("exit 3", flags=["--ok-codes=3"])
    assert (result.outcome, result.exit_code, result.ok) == ("succeeded", 3, False)


def test_a_record_that_cannot_be_written_is_no_success(session):
    result = session.run("mkdir record.json", flags=["--record=record.json"])
    assert (result.exit_code, result.ok) == (125, False)


def test_none_takes_a_variable_away(monkeypatch):
    monkeypatch.setenv("A", "1")
    with tenure.session(env={"B": "2", "C": "3"}) as session:
        assert session.run("echo ${A-none} ${B-none} $C", env={"A": None, "B": None}).output == "none none 3\n"


def test_a_fence_reaches_the_record(session):
    containment = session.run("true", fence=True, best_effort=True).record["containment"]
    assert containment["fence"] or "fence" in containment["unenforced"]
    assert not session.run("true", fence=False).record["containment"]["fence"]


def test_an_exception_that_comes_after_the_exit_stops_what_was_kept(session):
    def hear(text):
        eventually(lambda: not session.report()["running"])
        raise LookupError(text)

    with pytest.raises(LookupError) as caught:
        session.run(DAEMON, on_output=hear, background="keep")
    assert not is_alive(caught.value.args[0])


@pytest.mark.parametrize(("call", "step"), [("run", "subprocess.Popen.__init__"), ("start", "threading.Thread.start")])
def test_a_ctrl_c_in_the_middle_of_a_start_stops_the_tree(call, step):
    source = f"""
        import outside, subprocess, threading

        session, start = tenure.session(), {step}

        def start_and_interrupt(*arguments, **options):
            {step} = start
            start(*arguments, **options)
            outside.eventually(lambda: os.path.exists("pid"))
            signal.raise_signal(signal.SIGINT)

        {step} = start_and_interrupt
        try:
            session.{call}("{DAEMON} >new; mv new pid; {SLEEP}")
        except KeyboardInterrupt:
            print(open("pid").read())
        input()
    """
    with Program(source) as program:
        assert not is_alive(program.line())


@pytest.mark.parametrize("call", ["session.run(SLEEP)", "session.serve('web', SLEEP)"])
def test_a_ctrl_c_at_any_moment_of_a_start_leaves_nothing(call):
    source = f"""
        import _thread, gc, outside, threading

        # Python drops a KeyboardInterrupt that is raised in a finalizer.
        gc.disable()
        session = tenure.session(grace=1)
        for step in range(40):
            timer = threading.Timer(step**2 / 100_000, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
            try:
                # Unlike `Thread.start`, this holds no lock that an interruption could leave taken.
                _thread.start_new_thread(timer.run, ())
                {call}
            except KeyboardInterrupt:
                pass
            assert SLEEP.encode() not in outside.processes_in(os.getcwd()).values()
        report = session.report()
        print(report["running"], report["retained"])
    """
    with Program(source) as program:
        assert program.line() == "[] []"


def test_a_ctrl_c_that_reaches_another_thread_is_noticed():
    source = """
        import outside, threading

        def interrupt():
            outside.eventually(lambda: os.path.exists("begun"))
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)

        threading.Thread(target=interrupt).start()
        try:
            tenure.session().run(f"touch begun; {SLEEP}")
        except KeyboardInterrupt:
            print("interrupted")
    """
    with Program(source) as program:
        assert program.line() == "interrupted"


def test_a_second_ctrl_c_cuts_the_grace_period_short_and_leaves_nothing():
    source = """
        session = tenure.session()
        try:
            interrupt = f"kill -INT {os.getpid()}"
            stubborn = f"(trap '' TERM; {DAEMON} >pid)"
            session.run(f"{stubborn}; trap '{interrupt}' TERM; {SLEEP} & {interrupt}; wait", grace=100)
        except KeyboardInterrupt:
            print(os.path.exists(f"/proc/{int(open('pid').read())}"))
    """
    with Program(source) as program:
        assert program.line() == "False"


def test_a_call_whose_front_is_killed_waits_for_the_keepers_record(session, either_way):
    result = session.run(f"{DAEMON}; kill -KILL $(cut -d ' ' -f 4 /proc/$PPID/stat); {SLEEP}")
    assert (result.outcome, result.ok, result.record["cleanup"]["state"]) == ("interrupted", False, "clean")
    assert not is_alive(result.output.split()[0])
