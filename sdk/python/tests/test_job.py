"""`Session.start`."""

import os
import signal
from contextlib import suppress

import pytest
from outside import DAEMON, SLEEP, eventually, first_line, is_alive, kill_guards

import tenure


def test_a_wait_that_times_out_leaves_the_job_running(session):
    job = session.start(f"{DAEMON}; {SLEEP}")
    daemon = first_line(job)
    assert job.wait(0.05) is None and job.wait("10ms") is None and job.wait(0) is None
    assert job.read() == "" and is_alive(daemon)
    result = job.stop()
    assert not is_alive(daemon)
    assert (result.outcome, result.ok, result.output) == ("stopped", False, f"{daemon}\n")
    assert result.record["id"] == job.id and job.stop() == result


def test_a_job_that_nobody_reads_runs_to_its_end(session, world):
    job = session.start("seq 1000000; touch done", max_output=1000)
    eventually((world / "done").exists)
    assert job.wait("1m").ok and job.stop().ok
    unread = job.read()
    assert len(unread) <= 1000 and unread.startswith("1\n2\n") and unread.endswith("\n1000000\n")


def test_the_session_ends_its_jobs(session):
    job = session.start(f"{DAEMON}; {SLEEP}")
    daemon = first_line(job)
    session.end()
    assert not is_alive(daemon)
    assert job.wait().outcome == "stopped"


def test_a_job_that_cannot_start_has_a_result(session):
    assert session.start(["no-such-program"]).wait().exit_code == 127


def test_an_exception_in_the_listener_stops_the_job_and_is_raised_by_wait(session):
    def hear(text):
        raise LookupError(text)

    with pytest.raises(LookupError) as caught:
        session.start(f"{DAEMON}; {SLEEP}", on_output=hear).wait()
    assert not is_alive(caught.value.args[0])


def test_a_bad_time_to_wait_is_refused(session):
    with pytest.raises(tenure.UsageError, match="soon"):
        session.start("true").wait("soon")


def test_a_job_whose_guards_are_killed_has_no_result(world):
    session = tenure.session()
    job = session.start("echo $$ $PPID $(cut -d ' ' -f 4 /proc/$PPID/stat); exec sleep 120")
    command, keeper, front = map(int, first_line(job).split())
    kill_guards(front, keeper)
    with suppress(ProcessLookupError):
        os.kill(command, signal.SIGKILL)
    with pytest.raises(tenure.UnknownError, match="killed by signal 9"):
        job.wait()
    with suppress(tenure.UnknownError):
        session.end()
    assert session.report()["verdict"] == "unknown"
