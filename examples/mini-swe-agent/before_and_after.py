#!/usr/bin/env python3
"""Has mini-swe-agent take the same steps in its own environment and in Tenure's. A script stands in for the model."""

import fcntl
import tempfile
import time
from pathlib import Path

from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.test_models import DeterministicModel, make_output
from tenure_environment import TenureEnvironment

STEPS = [
    "setsid sleep 6 &",
    # This daemon holds a lock for as long as it lives, which shows whether it is left. It exits once the gate opens.
    "exec 9>lock; flock 9; setsid flock --wait 60 gate true >/dev/null 2>&1 &",
    "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT",
]


def show(label: str, environment_class: type[LocalEnvironment]) -> None:
    with tempfile.TemporaryDirectory() as folder, Path(folder, "gate").open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        environment = environment_class(cwd=folder, timeout=1)
        script = [make_output("", [{"command": step}], cost=0) for step in STEPS]
        model = DeterministicModel(outputs=script, cost_per_call=0)  # type: ignore[no-untyped-call]
        agent = DefaultAgent(model, environment, system_template="", instance_template="{{task}}")
        start = time.monotonic()
        status = agent.run("Start two daemons.")["exit_status"]
        if isinstance(environment, TenureEnvironment):
            environment.cleanup()
        seconds = time.monotonic() - start

        with Path(folder, "lock").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                left = "nothing was left"
            except BlockingIOError:
                left = "a daemon was left"
            print(f"{label}: {status} after {seconds:.2f} s, and {left}", flush=True)
            # This demonstration itself leaves nothing.
            fcntl.flock(gate, fcntl.LOCK_UN)
            fcntl.flock(lock, fcntl.LOCK_EX)


if __name__ == "__main__":
    show("before", LocalEnvironment)
    show("after", TenureEnvironment)
