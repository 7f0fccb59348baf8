"""What the scenarios share. They judge by the API server and by the node's own processes and files."""

import json
import os
import select
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

IMAGE = "localhost/busybox"
# The node is emulated.
PATIENCE = 180
SCENARIOS = {}


def scenario(group):
    def register(function):
        SCENARIOS[function.__name__] = (group, function)
        return function

    return register


def check(actual, expected, what):
    assert actual == expected, f"{what}: expected {expected!r}, got {actual!r}"


def check_in(part, text):
    assert part in text, f"expected {part!r} in {text!r}"


def eventually(what, condition, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.5)
    return result


def kubectl(*words, input=None, must_succeed=True):
    done = subprocess.run(
        ["kubectl", *words], input=input, capture_output=True, text=True, timeout=PATIENCE + 60, check=False
    )
    assert done.returncode == 0 or not must_succeed, f"kubectl {' '.join(words)}: {done.stderr}"
    return done.stdout


def processes():
    """The PID, the parent and the arguments of each living process here, where all are this run's own."""
    found = []
    for entry in filter(str.isdigit, os.listdir("/proc")):
        try:
            fields = Path("/proc", entry, "stat").read_text().rpartition(") ")[2].split()
            arguments = Path("/proc", entry, "cmdline").read_text(errors="replace").split("\0")
        except OSError:
            continue
        if fields[0] != "Z":
            found.append((int(entry), int(fields[1]), arguments))
    return found


def tree_of(root):
    """The process and its descendants, parents first."""
    everything, found = processes(), [root]
    for parent in found:
        found += [pid for pid, its_parent, _ in everything if its_parent == parent]
    return found


def kill_all(pids):
    """They are all stopped first, so that none can clean up after another."""
    for sent in [signal.SIGSTOP, signal.SIGKILL]:
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, sent)


def on_node(line):
    """Runs a shell line in a pod that sees all of the node's processes, and its folder /marks."""
    if not kubectl("get", "pod", "observer", "--ignore-not-found"):
        container = {
            "name": "observer",
            "image": IMAGE,
            "imagePullPolicy": "Never",
            "command": ["sh", "-c", "chmod 777 /marks && exec sleep 7200"],
            "volumeMounts": MARKS["containers"][0]["volumeMounts"],
        }
        spec = {"hostPID": True, "priorityClassName": "system-node-critical", **MARKS, "containers": [container]}
        kubectl("create", "-f-", input=json.dumps({**POD, "metadata": {"name": "observer"}, "spec": spec}))
        kubectl("wait", "--for=condition=Ready", f"--timeout={PATIENCE}s", "pod/observer")
    return kubectl("exec", "observer", "--", "sh", "-c", line)


def runs_on_node(number):
    """Whether a `sleep` of this many seconds runs there. Each scenario has numbers of its own."""
    return any(line.split()[-2:] == ["sleep", str(number)] for line in on_node("ps").splitlines())


POD = {"apiVersion": "v1", "kind": "Pod"}
MARKS = {
    "volumes": [{"name": "marks", "hostPath": {"path": "/run/marks", "type": "DirectoryOrCreate"}}],
    "containers": [{"volumeMounts": [{"name": "marks", "mountPath": "/marks"}]}],
}


class World:
    """A namespace and a state folder for one scenario."""

    def __init__(self, name):
        self.namespace = name.replace("_", "-")[:63].strip("-")
        self.temporary = tempfile.TemporaryDirectory()
        self.folder = Path(self.temporary.name)
        os.chdir(self.folder)
        self.environment = {name: os.environ[name] for name in ["PATH", "KUBECONFIG", "KUBECACHEDIR"]}
        self.environment.update(HOME=str(self.folder), TENURE_HOME=str(self.folder / "state"))
        self.runs = []
        kubectl("create", "namespace", self.namespace)
        eventually("it has an account", lambda: self.kubectl("get", "serviceaccounts"))

    def close(self):
        for run in self.runs:
            run.kill_all()
        for record in json.loads(self.tenure("ps", "--all", "--json").stdout or "[]"):
            self.tenure("stop", record["id"], f"--session={record['session']}")
        kubectl("delete", "namespace", self.namespace, "--wait=false")
        os.chdir("/")
        self.temporary.cleanup()

    def kubectl(self, *words, **options):
        return kubectl(f"--namespace={self.namespace}", *words, **options)

    def objects(self, kinds="pods,jobs"):
        return json.loads(self.kubectl("get", kinds, "--output=json"))["items"]

    def check_nothing_is_left(self):
        check([it["kind"] + "/" + it["metadata"]["name"] for it in self.objects()], [], "the objects")
        check(list(self.folder.glob("state/pods/*")), [], "the notes")

    def template(self, spec):
        path = self.folder / f"template-{len(self.runs)}.json"
        path.write_text(json.dumps({**POD, "spec": spec}))
        return f"--pod-template={path}"

    def tenure(self, *words):
        return subprocess.run(
            ["tenure", *words], env=self.environment, capture_output=True, text=True, timeout=300, check=False
        )

    def start(self, line, *options, **more):
        self.runs.append(Run(self, line, options, **more))
        return self.runs[-1]

    def run(self, line, *options, input=b"", **more):
        return self.start(line, *options, **more).finish(input)

    def json(self, *words):
        done = self.tenure(words[0], "--json", *words[1:])
        check(done.returncode, 0, f"the status of {words}, which said {done.stderr!r}")
        return json.loads(done.stdout)

    def serve(self, line, *options):
        return self.json("serve", "web", *self.in_a_pod(), *options, "--", "sh", "-c", line)

    def in_a_pod(self, image=IMAGE):
        return ["--backend=kubernetes", f"--image={image}", f"--namespace={self.namespace}"]

    def exec(self, line, *options):
        return self.start(line, *options, verb=["exec", "web"])


class Run:
    """A `tenure run` in an OS session of its own. `line` is for the pod's shell, unless it is a list."""

    def __init__(self, world, line, options, image=IMAGE, variables=None, verb=None, **streams):
        self.record_file = world.folder / f"record-{len(world.runs)}.json"
        command = ["sh", "-c", line] if isinstance(line, str) else line
        words = ["tenure", *(verb or ["run", *world.in_a_pod(image)])]
        words += [f"--record={self.record_file}", *options, "--", *command]
        streams = {name: subprocess.PIPE for name in ["stdin", "stdout", "stderr"]} | streams
        environment = world.environment | (variables or {})
        self.process = subprocess.Popen(words, env=environment, start_new_session=True, bufsize=0, **streams)

    def read_line(self, stream="stdout"):
        pipe = getattr(self.process, stream)
        assert select.select([pipe], [], [], PATIENCE)[0], f"no line came on {stream}"
        line = pipe.readline().decode()
        assert line, f"{stream} has ended: {self.finish().errors}"
        return line.rstrip("\n")

    def finish(self, input=b""):
        self.output, errors = self.process.communicate(input, timeout=2 * PATIENCE)
        self.errors = (errors or b"").decode()
        self.status = self.process.returncode
        self.record = json.loads(self.record_file.read_text()) if self.record_file.exists() else {}
        return self

    def check(self, status, outcome, cleanup="clean"):
        found = (self.status, self.record.get("outcome"), self.record.get("cleanup", {}).get("state"))
        check(found, (status, outcome, cleanup), f"the run, which said {self.errors!r}")
        return self

    def tree(self):
        return tree_of(self.process.pid) if self.process.poll() is None else []

    def kill_all(self):
        kill_all(self.tree())
        self.process.wait()
