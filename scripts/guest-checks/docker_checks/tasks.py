"""Tasks in containers: what they may do, how they end, and what is recorded."""

import gzip
import hashlib
import http.server
import json
import os
import signal
import threading
from pathlib import Path

from .rig import BUSYBOX, DEV, IS_PODMAN, PATIENCE, World, engine, eventually, first_line, layer, processes


def a_task_is_locked_down_and_transparent(world: World) -> None:
    for name in ("in", "out"):
        (world.folder / name).mkdir()
        os.chown(world.folder / name, DEV, DEV)
    world.env |= {"PASSED": "a secret", "WITHHELD": "another"}
    script = """echo ready; cat; echo "$PASSED,$WITHHELD,$SET,$TENURE_ATTEMPT,$PWD"
        touch /x /in/x /out/x; cp /bin/busybox /tmp/true; /tmp/true || echo noexec
        setsid sleep 6001 & echo complaint >&2; exit 7"""
    options = "--mount in:/in --mount out:/out:rw --env PASSED --env SET=a=b --workdir /out"
    task = world.start(f"run --image box --record record {options}", "sh", "-c", script)
    assert first_line(task) == "ready"

    [container] = world.containers()
    inspected = engine("GET", f"/containers/{container['Id']}/json")
    assert "secret" not in json.dumps(inspected)
    init = inspected["State"]["Pid"]
    shell = Path("/proc") / Path(f"/proc/{init}/task/{init}/children").read_text().split()[0]
    status = dict(line.split(":\t", 1) for line in (shell / "status").read_text().splitlines() if ":\t" in line)
    assert (status["Uid"].split()[0], int(status["CapBnd"], 16), status["NoNewPrivs"]) == (str(DEV), 0, "1"), status
    assert [line.split(":")[0].strip() for line in (shell / "net/dev").read_text().splitlines()[2:]] == ["lo"]
    mounts = {line.split()[1]: line.split()[3].split(",") for line in (shell / "mounts").read_text().splitlines()}
    assert "ro" in mounts["/"] and {"noexec", "size=65536k"} <= set(mounts["/tmp"]), mounts
    cgroup = Path("/sys/fs/cgroup" + (shell / "cgroup").read_text().strip().removeprefix("0::"))
    caps = [(cgroup / file).read_text().strip() for file in ("memory.max", "memory.swap.max", "pids.max", "cpu.max")]
    assert caps == [str(1 << 30), "0", "512", "200000 100000"], caps

    # Ctrl-P and Ctrl-Q are what an engine detaches on.
    text = "input\x10\x11\n" * 50_000
    out, err = task.communicate(text, timeout=PATIENCE)
    assert (task.returncode, out) == (7, text + "a secret,,a=b,1,/out\nnoexec\n"), (out[-200:], err)
    assert "complaint" in err and err.count("Read-only file system") == 2, err
    assert (world.folder / "out/x").stat().st_uid == DEV and not (world.folder / "in/x").exists()
    record = world.record()
    assert record["containment"]["backend"] == "docker"
    image = "docker.io/library/box:latest" if IS_PODMAN else "box"
    assert record["containment"]["container"] == {"id": container["Id"], "image": image}, record
    assert record["containment"]["limits"] == {"memory_bytes": 1 << 30, "pids": 512, "cpus": 2}
    assert (record["cleanup"]["state"], record["cleanup"]["ended_count"]) == ("clean", 1), record
    assert not processes("6001") and not cgroup.exists()


def an_empty_image_is_enough_and_attempts_do_not_overlap(world: World) -> None:
    script = "echo $TENURE_ATTEMPT; read go && kill -SEGV $$"
    line = f"run --image empty --mount {BUSYBOX}:/sh --attempts 2 --record record"
    unblock = "import os, sys; os.set_blocking(0, False); os.execvp(sys.argv[1], sys.argv[1:])"
    task = world.start(line, "/sh", "-c", script, under=("python3", "-c", unblock))
    seen = []
    for attempt in "12":
        assert first_line(task) == attempt and task.stdin
        seen += [container["Id"] for container in world.containers()]
        print("go", file=task.stdin, flush=True)
    assert task.wait(PATIENCE) == -signal.SIGSEGV
    assert len(seen) == len(set(seen)) == 2, seen
    assert [attempt["exit"]["signal"] for attempt in world.record()["attempts"]] == ["SEGV", "SEGV"]


def a_timeout_counts_from_the_start_and_ends_what_ignores_it(world: World) -> None:
    script = "trap '' TERM; echo started; setsid sleep 6002 & exec sleep 6002"
    out, _ = world.run(124, "run --image box --timeout 2s --grace 2s --record record", "sh", "-c", script)
    assert out == "started\n" and not processes("6002")
    assert (world.record()["outcome"], world.record()["cleanup"]["state"]) == ("timed_out", "clean"), world.record()
    world.run(124, "run --image box --on-exit wait --timeout 2s --grace 1m", "sh", "-c", "sleep 40 &")


def signals_reach_the_command_once(world: World) -> None:
    script = "trap 'echo usr1' USR1; trap 'echo term; exit 3' TERM; echo ready; sleep 6003 & while :; do wait; done"
    task = world.start("run --image box --grace 1m --record record", "sh", "-c", script)
    assert first_line(task) == "ready"
    os.killpg(task.pid, signal.SIGUSR1)
    assert first_line(task) == "usr1"
    task.terminate()
    assert (task.communicate(timeout=PATIENCE)[0], task.returncode) == ("term\n", 3)
    assert world.record()["outcome"] == "interrupted" and not processes("6003")


def a_memory_cap_is_hit_and_recorded(world: World) -> None:
    hog = ["dd", "if=/dev/zero", "of=/dev/null", "bs=200M", "count=1"]
    world.run(-signal.SIGKILL, "run --image box --memory 32M --record record", *hog)
    record = world.record()
    assert (record["outcome"], record["containment"]["limits"]["memory_bytes"]) == ("out_of_memory", 32 << 20), record
    # With the memory in files, the largest process is Tenure's own init.
    world.run(-signal.SIGKILL, "run --image box --memory 16M --record record", "dd", "if=/dev/zero", "of=/tmp/full")
    assert world.record()["outcome"] == "out_of_memory", world.record()


def what_cannot_start_says_why(world: World) -> None:
    assert "--pull" in world.run(125, "run --image absent --record record", "true")[1]
    assert (world.record()["outcome"], world.record()["cleanup"]["state"]) == ("not_started", "clean")
    assert "not found" in world.run(127, "run --image empty", "true")[1]
    assert "nowhere" in world.run(125, "run --image box --network nowhere", "true")[1]
    assert ("Podman 4.3" if IS_PODMAN else "Docker 20.10") in world.run(0, "doctor --require docker")[0]


def an_image_is_pulled_only_when_asked(world: World) -> None:
    def digest(blob: bytes) -> str:
        return "sha256:" + hashlib.sha256(blob).hexdigest()

    tar = layer(with_shell=True)
    rootfs = {"type": "layers", "diff_ids": [digest(tar)]}
    own = {"Entrypoint": ["/bin/echo", "own"], "Cmd": ["command"]}
    config = json.dumps({"architecture": "amd64", "os": "linux", "config": own, "rootfs": rootfs}).encode()
    packed = gzip.compress(tar, 1)
    kind = "application/vnd.docker."
    manifest = {
        "schemaVersion": 2,
        "mediaType": kind + "distribution.manifest.v2+json",
        "config": {"mediaType": kind + "container.image.v1+json", "size": len(config), "digest": digest(config)},
        "layers": [{"mediaType": kind + "image.rootfs.diff.tar.gzip", "size": len(packed), "digest": digest(packed)}],
    }
    listing = json.dumps(manifest).encode()
    files = {"": b"{}", "latest": listing} | {digest(blob): blob for blob in (listing, config, packed)}
    asked = []

    class Registry(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            asked.append(self.path)
            body = files.get(self.path.rsplit("/", 1)[1], b"")
            self.send_response(200 if body else 404)
            self.send_header("Content-Type", str(manifest["mediaType"]))
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_: object) -> None:
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Registry) as registry:
        threading.Thread(target=registry.serve_forever, daemon=True).start()
        image = f"127.0.0.1:{registry.server_port}/pulled"
        world.run(125, f"run --image {image}")
        assert not asked
        assert "cannot pull" in world.run(125, f"run --pull --image {image}:missing")[1]
        assert world.run(0, f"run --pull --record record --image {image}")[0] == "own command\n"
        assert world.record()["command"] == ["/bin/echo", "own", "command"]
        registry.shutdown()


def a_closed_pipe_ends_the_command(world: World) -> None:
    task = world.start("run --image box", "yes", "6004")
    assert first_line(task) == "6004" and task.stdout
    task.stdout.close()
    assert task.wait(PATIENCE) == -signal.SIGPIPE
    eventually("its end", lambda: not processes("6004"))


CHECKS = [
    a_task_is_locked_down_and_transparent,
    an_empty_image_is_enough_and_attempts_do_not_overlap,
    a_timeout_counts_from_the_start_and_ends_what_ignores_it,
    signals_reach_the_command_once,
    a_memory_cap_is_hit_and_recorded,
    what_cannot_start_says_why,
    an_image_is_pulled_only_when_asked,
    a_closed_pipe_ends_the_command,
]
