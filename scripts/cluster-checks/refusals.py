"""A task that can't start says why, and leaves nothing."""

import json
import os
import shutil
import signal
from pathlib import Path

from support import check, check_in, eventually, scenario

ROLE = Path(__file__).resolve().parent / "../../examples/kubernetes/role.yaml"


def account_with(world, name, lacking=None):
    """The variables for a user who has only the manual's role, and logs in by a credential plug-in."""
    role = json.loads(world.kubectl("create", f"--filename={ROLE}", "--dry-run=client", "--output=json"))
    role["metadata"]["name"] = name
    role["rules"] = [rule for rule in role["rules"] if lacking not in rule["resources"]]
    world.kubectl("create", "-f-", input=json.dumps(role))
    world.kubectl("create", "serviceaccount", name)
    world.kubectl("create", "rolebinding", name, f"--role={name}", f"--serviceaccount={world.namespace}:{name}")
    version = "client.authentication.k8s.io/v1"
    token = world.kubectl("create", "token", name).strip()
    credential = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}})
    config = json.loads(world.kubectl("config", "view", "--flatten", "--output=json"))
    plug_in = {"apiVersion": version, "command": "echo", "args": [credential], "interactiveMode": "Never"}
    config["users"][0]["user"] = {"exec": plug_in}
    config["contexts"][0]["context"]["namespace"] = world.namespace
    (world.folder / name).write_text(json.dumps(config))
    return {"KUBECONFIG": str(world.folder / name)}


@scenario("short")
def bad_input_is_125_and_makes_nothing(world):
    only_tenure = str(Path(shutil.which("tenure")).parent)
    cases = [
        ([], {"PATH": only_tenure}, "needs kubectl"),
        ([], {"KUBECONFIG": os.devnull}, "get-contexts"),
        (["--context=missing"], {}, "get-contexts"),
        ([], account_with(world, "weak", lacking="jobs"), "you may not create jobs"),
        ([{"restartPolicy": "OnFailure"}], {}, "remove `spec.restartPolicy`"),
        ([{"nodeSelecter": {}}], {}, 'unknown field "spec.nodeSelecter"'),
        (["--pod-template=missing.yaml"], {}, "No such file"),
        (["--pids=9"], {}, "--best-effort"),
    ]
    for options, variables, fix in cases:
        options = [world.template(option) if isinstance(option, dict) else option for option in options]
        run = world.run("true", *options, variables=variables)
        check(run.status, 125, f"the status with {options}")
        check_in(fix, run.errors)
    world.check_nothing_is_left()
    check(world.objects("events"), [], "the events")


@scenario("long")
def the_rights_in_the_manual_are_enough(world):
    weak, enough = account_with(world, "weak", lacking="pods/exec"), account_with(world, "enough")
    run = world.run("sleep 8; echo ran", variables=enough | {"TENURE_HEARTBEAT_TIMEOUT": "15s"})
    check(run.check(0, "succeeded").output, b"ran\n", "its output")
    world.check_nothing_is_left()
    for variables, status in [(enough, 0), (weak, 1)]:
        world.environment.update(variables)
        check(world.tenure("doctor", "--require=kubernetes").returncode, status, "the status of `doctor`")


@scenario("short")
def a_pod_that_cannot_be_scheduled_says_so(world):
    nowhere = world.template({"nodeSelector": {"disk": "none"}})
    run = world.run("true", nowhere, "--start-timeout=7s").check(125, "not_started")
    check_in("waiting for the pod: Unschedulable", run.errors)
    check_in("--start-timeout of 7s: Unschedulable", run.record["reason"])
    run = world.start("true", nowhere)
    eventually("it has a pod", lambda: world.objects("pods"))
    os.killpg(run.process.pid, signal.SIGINT)
    check(run.finish().check(-signal.SIGINT, "interrupted").record["cleanup"]["ended"], [], "the leftovers")
    world.check_nothing_is_left()


@scenario("long")
def a_failed_pull_is_on_record(world):
    run = world.run("true", "--start-timeout=40s", image="localhost/missing").check(125, "not_started")
    check_in("ImagePull", run.record["reason"])
    world.check_nothing_is_left()


@scenario("long")
def a_quota_is_waited_for(world):
    world.kubectl("create", "quota", "none", "--hard=pods=0")
    eventually("the quota counts", lambda: world.objects("quota")[0]["status"])
    check_in("exceeded quota", world.run("true", "--start-timeout=3s").check(125, "not_started").record["reason"])
    world.check_nothing_is_left()
    run = world.start("echo ran")
    check_in("exceeded quota", run.read_line("stderr"))
    world.kubectl("delete", "quota", "none")
    check(run.finish().check(0, "succeeded").output, b"ran\n", "its output")
