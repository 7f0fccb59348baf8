"""Nothing is left and the record is true, whatever is killed or cut off."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from support import IMAGE, MARKS, POD, check, check_in, eventually, kubectl, on_node, runs_on_node, scenario

QUICK = {"TENURE_HEARTBEAT_TIMEOUT": "15s"}


def started(world, line, *options, **more):
    run = world.start(f"echo up; {line}", *options, **more)
    check(run.read_line(), "up", "the first line")
    return run


def last_record(world):
    return json.loads(world.tenure("history", "--json").stdout)[-1]


@contextmanager
def api_server_killed():
    folder = Path(os.environ["CLUSTER"])
    pid = int((folder / "kube-apiserver.pid").read_text())
    arguments = Path(f"/proc/{pid}/cmdline").read_text().split("\0")[:-1]
    os.kill(pid, signal.SIGKILL)
    eventually("it has gone", lambda: not kubectl("get", "--raw=/readyz", must_succeed=False))
    yield
    quiet = {name: subprocess.DEVNULL for name in ["stdin", "stdout", "stderr"]}
    server = subprocess.Popen(arguments, cwd=folder, start_new_session=True, **quiet)
    (folder / "kube-apiserver.pid").write_text(str(server.pid))
    eventually("it is back", lambda: kubectl("get", "--raw=/readyz", must_succeed=False) == "ok")


def is_gone_within(number, seconds):
    deadline = time.monotonic() + seconds
    while runs_on_node(number):
        if time.monotonic() > deadline:
            return False
    return True


@scenario("short")
def all_ends_without_any_client(world):
    run = started(world, "setsid sleep 1101 & sleep 1102", variables=QUICK)
    check(runs_on_node(1101), True, "whether the daemon runs")
    run.kill_all()
    check(is_gone_within(1101, 25), True, "whether the daemon has ended")
    check(len(world.objects("pods")), 1, "the pods, whose deletion must not be what has ended it")
    eventually("the objects are gone", lambda: not world.objects())
    world.tenure("sweep")
    record = last_record(world)
    check(
        (record["outcome"], record["cleanup"]["state"]),
        ("unknown", "unknown"),
        "the record of a pod that nobody saw end",
    )
    world.check_nothing_is_left()


@scenario("long")
def without_the_heartbeat_it_runs_on_until_a_sweep(world):
    """The variant of the scenario above that must fail its check."""
    run = started(world, "setsid sleep 1103 & sleep 1104", variables={"TENURE_HEARTBEAT_TIMEOUT": "24h"})
    run.kill_all()
    check(is_gone_within(1103, 25), False, "whether the daemon has ended")
    del world.environment["KUBECONFIG"]
    world.tenure("sweep")
    record = last_record(world)
    check((record["outcome"], record["cleanup"]["state"]), ("unknown", "clean"), "the record")
    check(runs_on_node(1103), False, "whether the daemon runs")
    world.check_nothing_is_left()


@scenario("long")
def by_default_it_ends_within_a_minute(world):
    started(world, "trap '' TERM; sleep 1105", "--grace=5m").kill_all()
    check(is_gone_within(1105, 60), True, "whether it has ended")


@scenario("long")
def a_kill_at_each_step_of_a_start(world):
    def has_logged(log, text):
        return log.exists() and text in log.read_text()

    steps = ["is PodRelay", "rulesreviews", "dryRun=All", "/jobs: 201", "/pods: 201", "/attach?", "/exec?", "sends the"]
    for index, step in enumerate(steps):
        log = world.folder / f"log-{index}"
        run = world.start("sleep 1106", variables=QUICK | {"TENURE_LOG": str(log)})
        while not has_logged(log, step):
            assert run.process.poll() is None, f"it has ended before {step}"
            time.sleep(0.002)
        run.kill_all()
    eventually("the objects are gone", lambda: not world.objects())
    check(runs_on_node(1106), False, "whether a command runs")
    world.tenure("sweep")
    records = json.loads(world.tenure("history", "--json").stdout)
    check([record["outcome"] for record in records], ["unknown"] * len(steps), "the outcomes")
    world.check_nothing_is_left()


@scenario("long")
def a_killed_relay_or_keeper_is_unknown_and_not_tried_again(world):
    for role, number in [("tenure-cluster", 1107), ("tenure-keeper", 1108)]:
        run = started(world, f"sleep {number}", "--attempts=3")
        victim = next(pid for pid in run.tree() if Path(f"/proc/{pid}/comm").read_text().strip() == role)
        os.kill(victim, signal.SIGKILL)
        run.finish().check(2, "unknown")
        check((len(run.record["attempts"]), run.record["exit"]), (1, None), "the attempts and the exit")
        check(runs_on_node(number), False, "whether it runs")
        world.check_nothing_is_left()


@scenario("short")
def an_eviction_is_no_success(world):
    run = started(world, "trap 'exit 0' TERM; echo set; sleep 1109 & wait")
    check(run.read_line(), "set", "the second line")
    name = world.objects("pods")[0]["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/{world.namespace}/pods/{name}/eviction"
    kubectl("create", f"--raw={path}", "-f-", input=json.dumps(eviction))
    run.finish()
    check((run.status, run.record["outcome"]), (143, "interrupted"), "its end")
    check((run.record["exit"]["code"], run.record["reason"]), (0, "its pod was evicted"), "its exit and the reason")
    check(run.record["cleanup"]["state"], "clean", "its cleanup")
    world.check_nothing_is_left()


@scenario("long")
def a_preempted_task_is_tried_again_if_asked(world):
    resources = {"requests": {"cpu": "600m"}}
    large = world.template({"containers": [{"resources": resources}]})
    run = started(world, 'test "$TENURE_ATTEMPT" = 2 || sleep 1110', large, "--attempts=2", "--backoff=20s")
    container = {"name": "a", "image": IMAGE, "imagePullPolicy": "Never", "command": ["true"], "resources": resources}
    spec = {"priorityClassName": "system-cluster-critical", "restartPolicy": "Never", "containers": [container]}
    world.kubectl("create", "-f-", input=json.dumps({**POD, "metadata": {"name": "urgent"}, "spec": spec}))
    run.finish().check(0, "succeeded")
    check([attempt["exit"]["signal"] for attempt in run.record["attempts"]], ["TERM", None], "the attempts")
    check([pod["metadata"]["name"] for pod in world.objects()], ["urgent"], "the objects")


@scenario("long")
def a_pod_that_has_taken_the_name_is_left_alone(world):
    started(world, "sleep 1111").kill_all()
    old = world.objects("pods")[0]["metadata"]
    world.kubectl("delete", "pod", old["name"])
    spec = {"nodeSelector": {"disk": "none"}, "containers": [{"name": "task", "image": IMAGE}]}
    metadata = {"name": old["name"], "labels": old["labels"]}
    world.kubectl("create", "-f-", input=json.dumps({**POD, "metadata": metadata, "spec": spec}))
    world.tenure("sweep")
    check(last_record(world)["cleanup"]["state"], "unknown", "the cleanup")
    check(
        [(it["kind"], it["metadata"].get("deletionTimestamp")) for it in world.objects()],
        [("Pod", None)],
        "the objects",
    )


@scenario("long")
def a_restart_of_the_api_server_loses_no_byte(world):
    run = started(
        world, "i=0; until [ -e /marks/restarted ]; do echo $((i += 1)); sleep 0.1; done; cat", world.template(MARKS)
    )
    on_node("true")
    with api_server_killed():
        run.process.stdin.write(b"sent meanwhile\n")
    on_node("touch /marks/restarted")
    *numbers, last = run.finish().check(0, "succeeded").output.decode().splitlines()
    check((numbers, last), ([str(i + 1) for i in range(len(numbers))], "sent meanwhile"), "its output")
    world.check_nothing_is_left()


def set_link(state):
    subprocess.run(["ip", "link", "set", "tap0", state], check=True)


@scenario("long")
def a_partition_is_unknown_and_the_command_ends_by_itself(world):
    on_node("true")
    line = "echo ran >>/marks/runs; echo set; while sleep 1; do date +%s >/marks/tick; done"
    run = started(world, line, world.template(MARKS), "--attempts=3", "--grace=1s", variables=QUICK)
    check(run.read_line(), "set", "the second line")
    set_link("down")
    cut_at = time.time()
    try:
        run.finish().check(2, "unknown", cleanup="unknown")
        check_in("contact with its container was lost", run.record["reason"])
        check((len(run.record["attempts"]), run.record["exit"]), (1, None), "the attempts and the exit")
        check(world.tenure("sweep").returncode, 2, "the status of a sweep while the node is cut off")
    finally:
        set_link("up")
    eventually("the objects are gone", lambda: not world.objects())
    runs, tick, now = on_node("wc -l </marks/runs; cat /marks/tick; date +%s").split()
    ran_on_for = time.time() - cut_at - (int(now) - int(tick))
    check((runs, ran_on_for < 22), ("1", True), f"its runs, and whether it ended on time, after {ran_on_for:.0f} s")
    check(world.tenure("sweep").returncode, 0, "the status of a sweep")
    world.check_nothing_is_left()
