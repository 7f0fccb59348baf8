"""The 16 rows of tenure-conform, with every workload in a pod and Tenure on another machine."""

import json
import os
import socketserver
import subprocess
import threading
from pathlib import Path

from support import PATIENCE, POD, check, eventually, kubectl, scenario

OBSERVER_IMAGE = "localhost/conform"
# Under emulation a pod takes seconds to start, and a lease of 7 s must see one start and answer.
TIME_SCALE = 6
MAKING_A_TRIAL = threading.Lock()


def serve_commands(world):
    template = world.template({"hostNetwork": True})

    def phrases(trial):
        """The trials run side by side, so each has a namespace of its own."""
        namespace = f"--namespace={trial}"
        image = ["--backend=kubernetes", f"--image={OBSERVER_IMAGE}", "--init-image=localhost/tenure"]
        return {
            "IN_A_POD": [*image, namespace, template],
            "LIST_OBJECTS": ["kubectl", "get", "pods,jobs", namespace, "-oname"],
        }

    class Handler(socketserver.StreamRequestHandler):
        def read_word(self):
            return b"".join(iter(lambda: self.rfile.read(1) or b"\0", b"\0")).decode()

        def handle(self):
            home, *words = [self.read_word() for _ in range(int(self.read_word()))]
            folder = world.folder / Path(home).name
            with MAKING_A_TRIAL:
                if not folder.exists():
                    folder.mkdir()
                    kubectl("create", "namespace", folder.name)
                    eventually("it has an account", lambda: kubectl("get", "serviceaccounts", "-n", folder.name))
            done = subprocess.run(
                [part for word in words for part in phrases(folder.name).get(word, [word])],
                cwd=folder,
                env=world.environment | {"TENURE_HOME": str(folder / "state")},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                start_new_session=True,
                timeout=4 * PATIENCE,
                check=False,
            )
            status = done.returncode if done.returncode >= 0 else 128 - done.returncode
            self.wfile.write(b"%d\n" % status + done.stdout)

    server = socketserver.ThreadingTCPServer(("10.0.0.1", 7000), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


@scenario("conform")
def the_sixteen_rows(world):
    check(Path(os.environ["CLUSTER_IMAGES"], "conform").exists(), True, "whether tenure-conform is beside tenure")
    container = {
        "name": "observer",
        "image": OBSERVER_IMAGE,
        "imagePullPolicy": "Never",
        "command": ["sleep", "7200"],
        "securityContext": {"privileged": True},
    }
    spec = {"hostPID": True, "hostNetwork": True, "containers": [container]}
    world.kubectl("create", "-f-", input=json.dumps({**POD, "metadata": {"name": "observer"}, "spec": spec}))
    world.kubectl("wait", "--for=condition=Ready", f"--timeout={PATIENCE}s", "pod/observer")
    line = f"""tenure-conform run --subject /adapter.toml --time-scale {TIME_SCALE} --out /tmp/out &&
        tenure-conform verify /tmp/out || {{ cat /tmp/out/results.json; exit 1; }}"""
    with serve_commands(world) as server:
        words = ["kubectl", f"--namespace={world.namespace}", "exec", "observer", "--", "sh", "-c", line]
        status = subprocess.call(words, timeout=7000)
        server.shutdown()
    check(status, 0, "the observer's status")
