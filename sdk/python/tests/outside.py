"""Judges from outside Tenure, by what the kernel says of processes."""

import os
import select
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

PATIENCE = 60
# Every process that a test starts ends by itself in the end.
SLEEP = "sleep 120"
# It leaves the command's OS session, its parent and its variables behind, and prints its PID.
DAEMON = f"(setsid env -i {SLEEP} & echo $!)"
TENURE = str(Path(sys.prefix, "bin/tenure"))
SERVER = [sys.executable, "-u", str(Path(__file__).with_name("server.py")), "{port}"]


def is_alive(pid):
    try:
        return Path(f"/proc/{int(pid)}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])


def processes_in(folder):
    """All that work in this folder or have it in their variables, apart from the caller."""
    found = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            is_ours = f"{folder}/" in os.readlink(f"/proc/{name}/cwd") + "/"
            is_ours = is_ours or f"{folder}/".encode() in Path(f"/proc/{name}/environ").read_bytes()
            if is_ours and int(name) != os.getpid():
                found[int(name)] = Path(f"/proc/{name}/cmdline").read_bytes().replace(b"\0", b" ").strip()
    return found


def eventually(condition):
    """For what the kernel announces to nobody but a parent."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)
    return value


def first_line(job):
    parts = []
    eventually(lambda: parts.append(job.read()) or "\n" in "".join(parts))
    return "".join(parts).partition("\n")[0]


def kill_guards(front, keeper):
    """Both are stopped first, so that neither can record the other's death. The keeper's would wake the front."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        os.kill(front, number)
        os.kill(keeper, number)


class Program(subprocess.Popen):
    """A Python program in an OS session of its own, with the library imported and a deadline."""

    def __init__(self, source, *arguments):
        prologue = f"import os, signal, sys, tenure\nsignal.alarm({2 * PATIENCE})\n"
        # A shell ignores INT in its background jobs, and Python then raises no KeyboardInterrupt.
        prologue += "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        prologue += f"sys.path.append({os.path.dirname(__file__)!r})\n"
        prologue += f"SLEEP, DAEMON, SERVER = {(SLEEP, DAEMON, SERVER)!r}\n"
        command = [sys.executable, "-u", "-c", prologue + textwrap.dedent(source), *map(str, arguments)]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, start_new_session=True)

    def line(self):
        assert select.select([self.stdout], [], [], PATIENCE)[0], "the program has said nothing"
        return self.stdout.readline().decode().strip()

    def __exit__(self, *error):
        self.kill()
        super().__exit__(*error)
