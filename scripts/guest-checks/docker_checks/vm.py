"""Tenure on one machine, and the engine in a guest that shares no kernel or files with it."""

import http.client
import json
import os
import signal
import socketserver
import subprocess
import threading
import time
from pathlib import Path

from . import compose, services, tasks
from .rig import PATIENCE, World, ask_engine, engine, eventually, fetch, first_line, processes, server


def await_engine() -> None:
    """The guest may first boot, and run other checks. check-guest ends this process if the guest ends first."""
    deadline = time.monotonic() + 7200
    while time.monotonic() < deadline:
        try:
            assert engine("GET", "/version")["KernelVersion"] != os.uname().release, "it must have another kernel"
            return
        except (OSError, http.client.HTTPException):
            time.sleep(2)
    raise TimeoutError("the guest's engine never answered")


def volumes() -> set[str]:
    return {volume["Name"] for volume in engine("GET", "/volumes")["Volumes"] or []}


def result(world: World) -> tuple[str, str]:
    return world.record()["outcome"], world.record()["cleanup"]["state"]


def tree_of(pid: int) -> list[int]:
    found = [pid]
    for parent in found:
        for children in Path(f"/proc/{parent}/task").glob("*/children"):
            found += map(int, children.read_text().split())
    return found


def kill_all(pids: list[int]) -> None:
    """They are all stopped first, so that none can clean up after another."""
    for sent in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            os.kill(pid, sent)


def start_sleeper(world: World, mark: str) -> subprocess.Popen[str]:
    line = f"trap 'exit 0' TERM; setsid sleep {mark} & echo ready; wait"
    task = world.start("run --image box --record record --attempts 2 --retry-on 99", "sh", "-c", line)
    assert first_line(task) == "ready"
    eventually("it sleeps", lambda: processes(mark))
    return task


def a_task_is_locked_down_and_transparent(world: World) -> None:
    before = volumes()
    world.env |= {"PASSED": "a secret", "WITHHELD": "another"}
    script = """uname -r; cat; echo "$PASSED,$WITHHELD,$(id -u)"; touch /x /.tenure/x
        setsid sleep 8001 & echo complaint >&2; exit 7"""
    task = world.start("run --image box --record record --env PASSED", "sh", "-c", script)
    assert first_line(task) == engine("GET", "/version")["KernelVersion"]
    [container] = world.containers()
    inspected = engine("GET", f"/containers/{container['Id']}/json")
    assert "secret" not in json.dumps(inspected) and "8001" not in json.dumps(inspected)
    assert [mount["Type"] for mount in inspected["Mounts"]] == ["volume"], inspected["Mounts"]

    text = "input\x10\x11\n" * 200_000
    out, err = task.communicate(text, timeout=PATIENCE)
    assert (task.returncode, out) == (7, text + "a secret,,1000\n"), (out[-200:], err)
    assert "complaint" in err and "/x: Read-only" in err and "/.tenure/x: Permission denied" in err, err
    record = world.record()
    assert record["containment"]["container"] == {"id": container["Id"], "image": "box"}, record
    assert record["containment"]["limits"] == {"memory_bytes": 1 << 30, "pids": 512, "cpus": 2}
    assert (record["cleanup"]["state"], record["cleanup"]["ended_count"]) == ("clean", 1), record
    assert not processes("8001")
    eventually("its volume is gone", lambda: volumes() == before)


def init_can_come_from_an_image(world: World) -> None:
    out, _ = world.run(3, "run --image box --init-image init --attempts 2", "sh", "-c", "ls /.tenure; exit 3")
    assert out == "tenure\n" * 2, out
    world.env["TENURE_INIT_IMAGE"] = "box"
    assert "cannot read /tenure in box" in world.run(125, "run --image box", "true")[1]


def a_service_has_its_url_on_this_machine(world: World) -> None:
    web = world.json("serve web --image box --publish 8000 --ready http:/", *server("first", "127.0.0.1:8000"))
    url, port = web["lease"]["url"], web["lease"]["port"]
    assert fetch(url) == "first"
    assert world.json(f"port {port}")["listeners"][0]["session"] == world.name
    world.run(3, f"port {port} --release --session another")
    get = ["sh", "-c", f"echo GET / HTTP/1.0 | socat -t 60 - TCP:127.0.0.1:{port},crlf"]
    world.run(0, "with web --record record", *get)
    assert [it["verdict"] for it in world.record()["attribution"]] == ["accepted"], world.record()

    for network in ("host", "service:other"):
        assert "can't reach this machine's" in world.run(125, f"with web --image box --network {network}", "true")[1]
    beside = world.run(0, "with web --image box --network service:web", "wget", "-qO-", "127.0.0.1:8000")[0]
    assert beside == "first\n", beside
    again = world.json("restart web")
    assert services.container_of(again) != services.container_of(web) and fetch(again["lease"]["url"]) == "first"
    assert world.json("stop web")["cleanup"]["state"] == "clean"


def it_ends_by_itself_when_every_process_here_is_killed(world: World) -> None:
    task = start_sleeper(world, "8002")
    kill_all(tree_of(task.pid))
    task.communicate()
    eventually("its container is gone", lambda: not world.containers())
    assert not processes("8002")
    world.run(0, "sweep")
    [record] = world.json("history")
    assert (record["outcome"], record["cleanup"]["state"]) == ("unknown", "clean"), record


class EmptyEngine(socketserver.StreamRequestHandler):
    """Another engine, which has no containers."""

    def handle(self) -> None:
        request = b"".join(iter(lambda: self.rfile.readline().strip(), b""))
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + (b'{"ID": "another"}' if b"/info" in request else b"[]"))


def a_broken_connection_is_unknown_and_ends_it(world: World) -> None:
    task = start_sleeper(world, "8003")
    world.disconnect()
    task.communicate(timeout=PATIENCE)
    assert (task.returncode, *result(world), len(world.record()["attempts"])) == (2, "unknown", "unknown", 1)
    eventually("its container is gone", lambda: not world.containers())
    assert not processes("8003")
    world.run(2, "sweep")
    with socketserver.UnixStreamServer(str(world.folder / "engine"), EmptyEngine) as other:
        (world.folder / "engine").chmod(0o666)
        threading.Thread(target=other.serve_forever, daemon=True).start()
        assert "another engine" in world.run(2, "sweep")[1]
        other.shutdown()
    (world.folder / "engine").unlink()
    world.connect()
    world.run(0, "sweep")


def a_stop_by_the_engine_is_no_success(world: World) -> None:
    task = start_sleeper(world, "8004")
    ask_engine("POST", f"/containers/{world.containers()[0]['Id']}/stop?t=60")
    task.communicate(timeout=PATIENCE)
    assert (task.returncode, *result(world)) == (143, "interrupted", "clean"), world.record()


COMPOSE_FILE = """
services:
  db:
    image: box
    ports: ["3904:80"]
    volumes: ["data:/data"]
    configs: [{source: settings, target: /etc/settings}]
    command:
      - sh
      - -c
      - trap 'echo stopped >>/data/index.html; exit' TERM; httpd -f -h /data & wait
    post_start: [{command: [sh, -c, 'sleep 3; cat /etc/settings >>/data/index.html']}]
    pre_stop: [{command: [sh, -c, 'sleep 1; echo stopping >>/data/index.html']}]
    stop_grace_period: 1m
  peer:
    image: box
    command: [wget, -qO-, db]
volumes:
  data:
configs:
  settings: {content: "started\\n"}
"""
ENTRIES = """
[services]
db = { compose = "db" }
peer = { compose = "peer", oneshot = true, needs = ["db"] }
"""


def a_compose_service_has_its_port_its_hooks_and_its_neighbours(world: World) -> None:
    compose.write_project(world, COMPOSE_FILE, ENTRIES)
    world.run(0, "up")
    assert fetch(world.run(0, "url db")[0].strip()) == "started"
    assert "started" in world.run(0, "logs peer")[0]
    world.run(0, "restart db")
    assert fetch(world.run(0, "url db")[0].strip()).split() == ["started", "stopping", "stopped", "started"]
    world.run(0, "down")


CHECKS = [
    a_task_is_locked_down_and_transparent,
    init_can_come_from_an_image,
    a_service_has_its_url_on_this_machine,
    it_ends_by_itself_when_every_process_here_is_killed,
    a_broken_connection_is_unknown_and_ends_it,
    a_stop_by_the_engine_is_no_success,
    a_compose_service_has_its_port_its_hooks_and_its_neighbours,
    compose.a_key_that_fails_or_cannot_be_honoured_is_named,
    services.each_exec_is_a_task_in_the_services_container,
    tasks.a_timeout_counts_from_the_start_and_ends_what_ignores_it,
    tasks.signals_reach_the_command_once,
    tasks.a_memory_cap_is_hit_and_recorded,
    tasks.what_cannot_start_says_why,
    tasks.a_closed_pipe_ends_the_command,
]
