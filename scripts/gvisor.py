"""The scenarios of check-gvisor. Each runs as the first process of a sandbox, so every other process is its own."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

PATIENCE_SECONDS = 15

# It leaves a process in an OS session of its own, and waits until that is so.
LEAVE_A_DAEMON = "mkfifo up$$; setsid sh -c 'echo >$0; exec sleep 600' up$$ & read line <up$$"

SERVER = """
import http.server, os, socketserver
socketserver.TCPServer.allow_reuse_address = True
socketserver.TCPServer(("127.0.0.1", int(os.environ["PORT"])), http.server.SimpleHTTPRequestHandler).serve_forever()
"""

SIGNAL_COUNTER = """
import signal
caught = [signal.SIGINT, signal.SIGTERM, signal.SIGWINCH]
signal.pthread_sigmask(signal.SIG_BLOCK, caught)
print("ready", flush=True)
while True:
    name = signal.Signals(signal.sigwait(caught)).name
    print(name, flush=True)
    if name == "SIGWINCH":
        raise SystemExit(5)
"""


def check(actual: object, expected: object, what: str) -> None:
    if actual != expected:
        raise SystemExit(f"{what}: expected {expected!r}, got {actual!r}")


def eventually(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting until {what}; alive: {living()}")
        time.sleep(0.02)


def living() -> list[str]:
    """The names of all other processes in the sandbox, apart from zombies."""
    names = []
    for entry in os.listdir("/proc"):
        if not entry.isdigit() or int(entry) == os.getpid():
            continue
        try:
            stat = Path("/proc", entry, "stat").read_text()
        except OSError:
            continue
        name, _, fields = stat.partition("(")[2].rpartition(") ")
        if not fields.startswith("Z"):
            names.append(name)
    return names


def check_nothing_is_left() -> None:
    """The workload must be gone already. Its guards may exit just after they have written the record."""
    check([name for name in living() if not name.startswith("tenure")], [], "what is left")
    eventually("the guards have exited", lambda: not living())


def start(*words: str, own_session: bool = False) -> subprocess.Popen[bytes]:
    """Starts Tenure in a process group of its own, as a shell does, with its stdout in the file `output`."""
    print("$ tenure", *words, flush=True)
    with open("output", "wb") as output:
        if own_session:
            return subprocess.Popen(["tenure", *words], stdout=output, start_new_session=True)
        return subprocess.Popen(["tenure", *words], stdout=output, process_group=0)


def printed() -> str:
    return Path("output").read_text()


def finish(process: subprocess.Popen[bytes], status: int) -> str:
    eventually("Tenure has exited", lambda: process.poll() is not None)
    check(process.returncode, status, "Tenure's exit status")
    return printed()


def tenure(*words: str, status: int = 0, own_session: bool = False) -> str:
    return finish(start(*words, own_session=own_session), status)


def check_last_record(outcome: str) -> Any:
    record = json.loads(tenure("history", "--all", "--json"))[0]
    check((record["outcome"], record["cleanup"]["state"]), (outcome, "clean"), "outcome and cleanup")
    return record


def serve() -> str:
    url = tenure("serve", "web", "--", "python3", "server.py").strip()
    check_that_it_answers(url)
    return url


def check_that_it_answers(url: str) -> None:
    with urllib.request.urlopen(f"{url}/server.py", timeout=PATIENCE_SECONDS) as answer:
        check(answer.read().decode(), SERVER, "the server's answer")


def leftover(own_session: bool = False) -> None:
    tenure("run", "--", "sh", "-c", LEAVE_A_DAEMON, own_session=own_session)
    check_nothing_is_left()
    check(check_last_record("succeeded")["cleanup"]["ended_count"], 1, "the number of leftovers")


def own_os_session() -> None:
    leftover(own_session=True)


def exit_codes() -> None:
    tenure("run", "--", "true")
    tenure("run", "--", "sh", "-c", "exit 7", status=7)
    tenure("run", "--", "no-such-program", status=127)
    tenure("run", "--", "sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)
    check_nothing_is_left()
    check_last_record("failed")


def timeout() -> None:
    script = f"trap '' TERM; {LEAVE_A_DAEMON}; sleep 600"
    tenure("run", "--timeout", "1s", "--grace", "200ms", "--", "sh", "-c", script, status=124)
    check_nothing_is_left()
    check_last_record("timed_out")


def attempts() -> None:
    script = f"{LEAVE_A_DAEMON}; echo $TENURE_ATTEMPT; exit $((TENURE_ATTEMPT + 10))"
    for own_session in [False, True]:
        output = tenure("run", "--attempts", "2", "--", "sh", "-c", script, status=12, own_session=own_session)
        check(output, "1\n2\n", "the attempts that ran")
        check_nothing_is_left()
        check(len(check_last_record("failed")["attempts"]), 2, "the recorded attempts")


def check_that_it_arrives_once(sent: signal.Signals, to_group: bool) -> None:
    front = start("run", "--grace", "10m", "--", "python3", "-c", SIGNAL_COUNTER)
    eventually("the command is ready", lambda: "ready" in printed())
    if to_group:
        # Two signals of a kind merge while they are pending. Holding front back keeps a repeat apart.
        front.send_signal(signal.SIGSTOP)
        eventually("front has stopped", lambda: ") T " in Path(f"/proc/{front.pid}/stat").read_text())
        os.killpg(front.pid, sent)
    else:
        front.send_signal(sent)
    eventually("the signal has arrived", lambda: sent.name in printed())
    front.send_signal(signal.SIGCONT)
    # Front passes signals on in order, so a repeat would arrive before this one.
    front.send_signal(signal.SIGWINCH)
    check(finish(front, 5).split(), ["ready", sent.name, "SIGWINCH"], "what the command got")
    check_nothing_is_left()


def term_to_the_group() -> None:
    check_that_it_arrives_once(signal.SIGTERM, to_group=True)


def int_to_the_group() -> None:
    check_that_it_arrives_once(signal.SIGINT, to_group=True)


def term_to_front() -> None:
    check_that_it_arrives_once(signal.SIGTERM, to_group=False)


def killed_group() -> None:
    """The keeper has to be outside the caller's process group, or nobody would end the daemon."""
    front = start("run", "--", "sh", "-c", f"{LEAVE_A_DAEMON}; echo ready; exec sleep 600", own_session=True)
    eventually("the command is ready", lambda: "ready" in printed())
    os.killpg(front.pid, signal.SIGKILL)
    eventually("nothing is left", lambda: not living())
    check_last_record("interrupted")


def service() -> None:
    url = serve()
    listeners = json.loads(tenure("port", url.rpartition(":")[2], "--json"))["listeners"]
    check([listener["owner"] for listener in listeners], ["mine"], "the owners of the port")
    check_that_it_answers(tenure("restart", "web").strip())
    tenure("stop", "web")
    check_nothing_is_left()
    check_last_record("stopped")


def with_a_service() -> None:
    serve()
    client = "import os, urllib.request; urllib.request.urlopen(os.environ['TENURE_URL_WEB']).read()"
    tenure("with", "web", "--", "python3", "-c", client)
    check(check_last_record("succeeded")["attribution"][0]["verdict"], "accepted", "the attribution")
    tenure("stop", "web")
    check_nothing_is_left()


def session_run() -> None:
    script = f"tenure run -- tenure serve web -- python3 server.py || exit; {LEAVE_A_DAEMON}"
    tenure("session", "run", "--", "sh", "-c", script)
    check_nothing_is_left()
    check_last_record("succeeded")


SCENARIOS: dict[str, Callable[[], None]] = {
    "leftover": leftover,
    "exit-codes": exit_codes,
    "timeout": timeout,
    "setsid": own_os_session,
    "attempts": attempts,
    "term-to-the-group": term_to_the_group,
    "int-to-the-group": int_to_the_group,
    "term-to-front": term_to_front,
    "killed-group": killed_group,
    "serve": service,
    "with": with_a_service,
    "session-run": session_run,
}


def main() -> None:
    if sys.argv[1:] == ["--list"]:
        print("\n".join(SCENARIOS))
        return
    if len(sys.argv) != 2 or sys.argv[1] not in SCENARIOS:
        raise SystemExit(f"name one of these scenarios: {', '.join(SCENARIOS)}")
    if os.getpid() != 1:
        raise SystemExit("run this through scripts/check-gvisor")
    folder = tempfile.mkdtemp()
    os.chdir(folder)
    os.environ.update(HOME=folder, TENURE_HOME=f"{folder}/state")
    Path("server.py").write_text(SERVER)
    SCENARIOS[sys.argv[1]]()


if __name__ == "__main__":
    main()
