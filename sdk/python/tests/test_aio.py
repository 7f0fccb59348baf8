"""The form for asyncio."""

import asyncio
import json
import os
import subprocess
import threading
from pathlib import Path

import pytest
from outside import DAEMON, SERVER, SLEEP, TENURE, is_alive, processes_in

import tenure


def in_session(test):
    async def main():
        async with tenure.aio.session("async", grace=0.3) as session:
            await asyncio.wait_for(test(session), 90)

    return lambda: asyncio.run(main())


def live_workloads():
    return json.loads(subprocess.check_output([TENURE, "ps", "--all", "--json"]))


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@in_session
async def test_forty_calls_run_at_once(session):
    """None ends before all have started, which a pool of threads would not allow."""
    started = []
    os.mkfifo("go")
    gate = os.open("go", os.O_RDWR)

    def hear(text):
        assert threading.current_thread() is threading.main_thread()
        started.append(text)
        if len(started) == 40:
            os.write(gate, b"\n" * 40)

    calls = [session.run(f"echo; read _ <go; exit {n}", on_output=hear, timeout=80) for n in range(40)]
    assert [result.exit_code for result in await asyncio.gather(*calls)] == list(range(40))
    os.close(gate)


@in_session
async def test_cancelling_waits_for_the_tree_even_if_it_is_repeated(session):
    heard = asyncio.Queue()
    task = asyncio.ensure_future(session.run(f"trap '' TERM; {DAEMON}; {SLEEP}", on_output=heard.put))
    daemon = await heard.get()
    task.cancel()
    await asyncio.sleep(0)
    await cancel(task)
    assert not is_alive(daemon)


@in_session
async def test_heavy_output_comes_whole_and_in_order(session):
    heard = []
    assert (await session.run("seq 3000000", on_output=heard.append)).ok
    assert "".join(heard) == "".join(f"{number}\n" for number in range(1, 3_000_001))


@in_session
async def test_a_listener_that_never_returns_can_be_cancelled(session):
    heard = asyncio.Queue()

    async def hear(text):
        heard.put_nowait(text)
        await asyncio.Event().wait()

    task = asyncio.ensure_future(session.run(f"{DAEMON}; {SLEEP}", on_output=hear))
    daemon = await heard.get()
    await cancel(task)
    assert not is_alive(daemon)


@in_session
async def test_an_exception_in_the_listener_stops_the_tree(session):
    async def hear(text):
        raise LookupError(text)

    with pytest.raises(LookupError) as caught:
        await session.run(f"{DAEMON}; {SLEEP}", on_output=hear)
    assert not is_alive(caught.value.args[0])


@in_session
async def test_a_cancellation_at_any_moment_of_a_start_leaves_nothing(session):
    async def open_session():
        await (await tenure.aio.session()).end()

    async def start_job():
        await (await session.start(SLEEP)).stop()

    for delay in (0, 0.001, 0.002, 0.004, 0.008, 0.016, 0.06):
        for call in (open_session, start_job, lambda: session.run(SLEEP), lambda: session.serve("web", SLEEP)):
            task = asyncio.ensure_future(call())
            await asyncio.sleep(delay)
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled() or task.result() is None
            assert SLEEP.encode() not in processes_in(os.getcwd()).values()
    # Only this session's own holder is left.
    assert len(live_workloads()) == 1


@in_session
async def test_a_cancelled_serve_spares_a_service_that_was_there_before(session):
    web = await session.serve("web", SERVER)
    again = asyncio.ensure_future(session.serve("web", SERVER))
    await asyncio.sleep(0)
    await cancel(again)
    assert (await web.exec("true")).ok


@in_session
async def test_a_wait_that_is_cancelled_leaves_the_job_running(session):
    heard = asyncio.Queue()
    job = await session.start(f"{DAEMON}; {SLEEP}", on_output=heard.put_nowait)
    daemon = await heard.get()
    assert await job.wait(0.01) is None and job.read() == daemon
    waiting = asyncio.ensure_future(job.wait())
    await asyncio.sleep(0)
    await cancel(waiting)
    assert is_alive(daemon)
    assert (await job.stop()).record["id"] == job.id and not is_alive(daemon)


@in_session
async def test_a_service(session):
    web = await session.serve("web", SERVER)
    async with web.bound():
        assert web.url.endswith((await web.exec("printf $PORT")).output)
    assert (await session.report())["verdict"] == "pass"
    with pytest.raises(LookupError):
        async with web.bound():
            raise LookupError
    assert (await session.report())["verdict"] == "fail"
    with pytest.raises(tenure.FailedError, match="rejected"):
        async with web.bound():
            await web.restart()
    await web.stop()
    assert web.record["outcome"] == "stopped" and "starting" in await web.logs()
    Path("tenure.toml").write_text(f"[services.api]\ncommand = {json.dumps(SERVER)}")
    assert (await session.up())["api"].name == "api"


@in_session
async def test_a_listener_can_stop_its_own_job(session):
    job, stopped = asyncio.Future(), asyncio.Future()

    async def hear(_):
        stopped.set_result(await (await job).stop())

    job.set_result(await session.start(f"{DAEMON}; {SLEEP}", on_output=hear))
    result = await stopped
    assert result.outcome == "stopped" and not is_alive(result.output)


@in_session
async def test_a_job_whose_listener_never_returns_can_be_stopped(session):
    heard = asyncio.Queue()

    async def hear(text):
        heard.put_nowait(text)
        await asyncio.Event().wait()

    async with await session.start(f"{DAEMON}; {SLEEP}", on_output=hear):
        daemon = await heard.get()
    assert not is_alive(daemon)


@in_session
async def test_a_cancellation_that_comes_after_the_exit_stops_what_was_kept(session):
    before = threading.enumerate()
    task = asyncio.ensure_future(session.run(f"{DAEMON} >pid", background="keep"))
    await asyncio.sleep(0)
    # The loop is held up until the call's thread has its result.
    for thread in threading.enumerate():
        if thread not in before and thread.name == "tenure call":
            thread.join()
    await cancel(task)
    assert not is_alive(Path("pid").read_text())
