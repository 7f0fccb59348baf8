"""Runs Tenure as an ordinary user, and looks at the engine and the kernel without it."""

import grp
import http.client
import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
import urllib.parse
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

BUSYBOX = "/bin/busybox"
DEV = 1000
RUNTIME_FOLDER = f"/run/user/{DEV}"
# Which checks to run: `docker`, `compose` or `podman` in the guest, or `vm` outside it.
GROUP = sys.argv[1]
IS_PODMAN = GROUP == "podman"
SOCKET = f"{RUNTIME_FOLDER}/podman/podman.sock" if IS_PODMAN else "/var/run/docker.sock"
IS_OUTSIDE = GROUP == "vm"
PATIENCE = 180
T = TypeVar("T")


def ask_engine(method: str, path: str, body: Any = None) -> bytes:
    if IS_OUTSIDE:
        connection = http.client.HTTPConnection("127.0.0.1", int(os.environ["GUEST_PORT"]), timeout=PATIENCE)
    else:
        connection = http.client.HTTPConnection("docker")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(SOCKET)
    if isinstance(body, dict):
        connection.request(method, path, json.dumps(body), {"Content-Type": "application/json"})
    else:
        connection.request(method, path, body)
    answer = connection.getresponse()
    text = answer.read()
    connection.close()
    assert answer.status < 400, (path, text)
    return text


def engine(method: str, path: str, body: Any = None) -> Any:
    text = ask_engine(method, path, body)
    return json.loads(text.splitlines()[-1]) if text else None


def labelled(label: str, what: str = "containers/json") -> list[Any]:
    return list(engine("GET", f"/{what}?all=1&filters=" + urllib.parse.quote(json.dumps({"label": [label]}))))


def layer(with_shell: bool) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        if with_shell:
            tar.add(os.path.realpath(BUSYBOX), "bin/busybox")
            for name in subprocess.check_output([BUSYBOX, "--list"], text=True).split():
                link = tarfile.TarInfo(f"bin/{name}")
                link.type, link.linkname = tarfile.SYMTYPE, "busybox"
                if name != "busybox":
                    tar.addfile(link)
    return packed.getvalue()


def make_image(name: str, with_shell: bool, *changes: str) -> None:
    query = urllib.parse.urlencode([("fromSrc", "-"), ("repo", name), *(("changes", it) for it in changes)])
    engine("POST", f"/images/create?{query}", layer(with_shell))


def make_images() -> None:
    make_image("box", True, "ENV PATH=/bin")
    make_image("empty", False)


def start_stranger(command: list[str], **host: Any) -> str:
    """A container that Tenure did not start."""
    exposed: dict[str, Any] = {port: {} for port in host.get("PortBindings", {})}
    description = {"Image": "box", "Cmd": command, "ExposedPorts": exposed, "HostConfig": host}
    made = engine("POST", "/containers/create", description)["Id"]
    engine("POST", f"/containers/{made}/start")
    return str(made)


def eventually(what: str, ask: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (answer := ask()):
        assert time.monotonic() < deadline, f"never happened: {what}"
        time.sleep(0.25)
    return answer


def processes(word: str) -> list[int]:
    """The processes that have this very argument, on the engine's machine."""
    if IS_OUTSIDE:
        made = engine("POST", "/containers/observer/exec", {"Cmd": ["ps"], "AttachStdout": True, "Tty": True})
        lines = ask_engine("POST", f"/exec/{made['Id']}/start", {"Tty": True}).decode().splitlines()
        assert any("dockerd" in line for line in lines), lines
        return [int(line.split()[0]) for line in lines if word in line.split()[1:]]
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if word.encode() in (folder / "cmdline").read_bytes().split(b"\0"):
                found.append(int(folder.name))
        except OSError:
            pass
    return found


def fetch(url: str) -> str:
    parts = urllib.parse.urlsplit(url)
    # The guest's resolver does not know the names under localhost.
    host = "127.0.0.1" if ".localhost" in parts.netloc else parts.hostname
    connection = http.client.HTTPConnection(host or "", parts.port, timeout=PATIENCE)
    connection.request("GET", "/", headers={"Host": parts.netloc})
    return connection.getresponse().read().decode().strip()


def server(page: str, port: str = "$PORT") -> list[str]:
    return ["sh", "-c", f"echo {page} >/tmp/index.html; exec httpd -f -h /tmp -p {port}"]


class World:
    """A folder, a state folder and a session for one check."""

    def __init__(self, name: str) -> None:
        self.name = name.replace("_", "-")[:40].rstrip("-")
        self.folder = Path(tempfile.mkdtemp())
        os.chown(self.folder, DEV, DEV)
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "TENURE_HOME": f"{self.folder}/state"}
        if IS_PODMAN:
            self.env["XDG_RUNTIME_DIR"] = RUNTIME_FOLDER
        self.forwarder: subprocess.Popen[bytes] | None = None
        if IS_OUTSIDE:
            self.env["DOCKER_HOST"] = f"unix://{self.folder}/engine"
            self.connect()

    def connect(self) -> None:
        """Leads a socket to the guest's engine, as Docker Desktop and Colima do."""
        ends = [f"UNIX-LISTEN:{self.folder}/engine,fork,mode=666", f"TCP:127.0.0.1:{os.environ['GUEST_PORT']},nodelay"]
        self.forwarder = subprocess.Popen(
            ["timeout", "1800", "socat", "-lf/dev/null", "-t", "60", *ends], start_new_session=True
        )
        eventually("its socket is there", (self.folder / "engine").exists)

    def disconnect(self) -> None:
        if self.forwarder:
            os.killpg(self.forwarder.pid, signal.SIGKILL)
            self.forwarder.wait()
            (self.folder / "engine").unlink()
        self.forwarder = None

    def close(self) -> None:
        """The guest is thrown away whole, but the machine outside is not."""
        if IS_OUTSIDE:
            self.start(f"session end {self.name}").communicate(timeout=PATIENCE)
            self.disconnect()
            shutil.rmtree(self.folder)

    def start(self, line: str, *command: str, under: tuple[str, ...] = ()) -> subprocess.Popen[str]:
        """`line` is split at spaces. Its session is the check's unless it names one."""
        words = line.split() + ([] if "--session" in line else ["--session", self.name])
        groups = "--clear-groups" if IS_PODMAN or IS_OUTSIDE else f"--groups={grp.getgrnam('docker').gr_gid}"
        as_dev = ["setpriv", f"--reuid={DEV}", f"--regid={DEV}", groups]
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        arguments = [*under, *as_dev, "tenure", *words, *(["--", *command] if command else [])]
        return subprocess.Popen(arguments, cwd=self.folder, text=True, start_new_session=True, env=self.env, **pipes)

    def run(self, status: int, line: str, *command: str, under: tuple[str, ...] = ()) -> tuple[str, str]:
        running = self.start(line, *command, under=under)
        out, err = running.communicate(timeout=PATIENCE)
        assert running.returncode == status, f"`{line}` gave {running.returncode}, not {status}: {out[-2000:]}{err}"
        return out, err

    def json(self, line: str, *command: str, under: tuple[str, ...] = ()) -> Any:
        return json.loads(self.run(0, f"{line} --json", *command, under=under)[0])

    def record(self) -> Any:
        return json.loads((self.folder / "record").read_text())

    def containers(self) -> list[Any]:
        return labelled(f"tenure.session={self.name}")


def first_line(running: subprocess.Popen[str]) -> str:
    assert running.stdout and running.stderr
    line = running.stdout.readline()
    assert line, running.stderr.read()
    return line.strip()
