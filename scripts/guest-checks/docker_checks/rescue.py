"""What becomes of a container when its guards die, or its engine is out of reach."""

import os
import signal
import subprocess
from pathlib import Path

from .rig import PATIENCE, SOCKET, World, engine, eventually, first_line, processes, start_stranger


def start_sleeper(world: World, mark: str, options: str = "") -> tuple[subprocess.Popen[str], int]:
    """Returns front, and the keeper's PID."""
    script = f"trap '' TERM; setsid sleep {mark} & echo ready; exec sleep {mark}"
    front = world.start(f"run --image box --record record {options}", "sh", "-c", script)
    assert first_line(front) == "ready"
    eventually("both sleepers", lambda: len(processes(mark)) == 2)
    children = Path(f"/proc/{front.pid}/task/{front.pid}/children").read_text().split()
    [keeper] = [int(pid) for pid in children if Path(f"/proc/{pid}/comm").read_text() == "tenure-keeper\n"]
    return front, keeper


def front_removes_it_and_no_namesake_when_the_keeper_is_killed(world: World) -> None:
    front, keeper = start_sleeper(world, "6101")
    workload = world.containers()[0]["Labels"]["tenure.workload"]
    description = {"Image": "box", "Cmd": ["true"], "Labels": {"tenure.workload": workload}}
    namesake = engine("POST", "/containers/create", description)["Id"]
    os.kill(keeper, signal.SIGKILL)
    assert front.wait(PATIENCE) == 2
    assert not world.containers() and not processes("6101")
    assert (world.record()["outcome"], world.record()["cleanup"]["state"]) == ("unknown", "clean")
    # It fails if the namesake is gone.
    engine("DELETE", f"/containers/{namesake}")


def it_ends_by_itself_when_both_guards_are_killed(world: World) -> None:
    front, keeper = start_sleeper(world, "6102")
    for each in (signal.SIGSTOP, signal.SIGKILL):
        for guard in (front.pid, keeper):
            os.kill(guard, each)
    eventually("its end, with no command of Tenure's", lambda: not processes("6102") and not world.containers())
    [settled] = world.json("sweep")
    assert (settled["outcome"], settled["cleanup"]["state"]) == ("unknown", "clean"), settled


def it_ends_by_itself_when_its_keeper_is_stopped(world: World) -> None:
    front, keeper = start_sleeper(world, "6103", "--timeout 5s --grace 5s")
    os.kill(keeper, signal.SIGSTOP)
    assert len(processes("6103")) == 2, "the keeper was too quick"
    eventually("its end", lambda: not processes("6103"))
    os.kill(keeper, signal.SIGCONT)
    assert front.wait(PATIENCE) == 124


def an_engine_out_of_reach_is_unknown_until_a_sweep_reaches_it(world: World) -> None:
    link = world.folder / "engine"
    link.symlink_to(SOCKET)
    world.env["DOCKER_HOST"] = f"unix://{link}"
    task = world.start("run --image box --record record", "sh", "-c", "echo ready; read go")
    assert first_line(task) == "ready"
    link.unlink()
    task.communicate("go\n", timeout=PATIENCE)
    record = world.record()
    assert (task.returncode, record["exit"]["code"], record["cleanup"]["state"]) == (2, 0, "unknown"), record
    assert record["id"] in world.run(2, "sweep")[1]
    link.symlink_to(SOCKET)
    world.run(0, "sweep")


def a_strangers_published_port_is_unknown(world: World) -> None:
    bindings = {"80/tcp": [{"HostIp": "127.0.0.1", "HostPort": "3901"}]}
    stranger = start_stranger(["httpd", "-f"], PortBindings=bindings)
    [listener] = world.json("port 3901")["listeners"]
    assert (listener["owner"], listener["container"]) == ("unknown", stranger), listener
    world.run(2, "port 3901 --release")
    world.env["DOCKER_HOST"] = f"unix://{world.folder}/absent"
    assert [listener["owner"] for listener in world.json("port 3901")["listeners"]] == ["unknown"]
    assert engine("GET", f"/containers/{stranger}/json")["State"]["Running"]
    engine("DELETE", f"/containers/{stranger}?force=1")


CHECKS = [
    front_removes_it_and_no_namesake_when_the_keeper_is_killed,
    it_ends_by_itself_when_both_guards_are_killed,
    it_ends_by_itself_when_its_keeper_is_stopped,
    an_engine_out_of_reach_is_unknown_until_a_sweep_reaches_it,
    a_strangers_published_port_is_unknown,
]
