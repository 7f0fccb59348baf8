"""A service in a pod, its local URL, and tasks beside it."""

import hashlib
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

from faults import QUICK, api_server_killed, is_gone_within, set_link
from support import IMAGE, check, check_in, eventually, kill_all, processes, runs_on_node, scenario, tree_of

SERVER = "cd /tmp; echo $TENURE_MARKER >index.html; echo starting; exec httpd -f -p 127.0.0.1:$PORT"
READ_GREETING = """
import socket, sys
with socket.socket(socket.AF_UNIX) as client:
    client.connect(f"state/pods/{sys.argv[1]}/exec")
    print(client.recv(999))
"""
ASK_FOR_PROXY = """
import json, socket, sys
with socket.socket(socket.AF_UNIX) as client:
    client.connect("socket")
    try:
        client.sendall(json.dumps(json.load(open(sys.argv[1]))["cluster"]).encode() + bytes([10]))
        print(len(socket.recv_fds(client, 999, 1)[1]))
    except ConnectionError:
        print(0)
"""
SDK = Path(__file__).resolve().parent / "../../sdk"


def fetch(service, path=""):
    with urlopen(service["lease"]["url"] + path, timeout=60) as response:
        return response.read()


def check_serves(service):
    check(fetch(service).decode().strip(), service["lease"]["marker"], "its page")


def guards_of(service):
    """Its processes on this machine."""
    keeper = next(it for it in processes() if " ".join(it[2]).split() == ["tenure", "keeper", service["id"]])
    return tree_of(keeper[1])


def proxies_of(world):
    def is_its(pid):
        with suppress(OSError):
            return Path(f"/proc/{pid}/cwd").readlink().is_relative_to(world.folder)

    return [pid for pid, _, arguments in processes() if arguments[1:2] == ["proxy"] and is_its(pid)]


@scenario("short")
def a_service_is_reached_attributed_and_entered(world):
    web = world.serve(SERVER, "--env=KEY=of-the-service")
    check_serves(web)
    record = world.folder / "with.json"
    bound = world.tenure("with", "web", f"--record={record}", "--", "curl", "-fsS", web["lease"]["url"])
    check((bound.returncode, bound.stdout.strip()), (0, web["lease"]["marker"]), "the bound request")
    check_in('"accepted"', record.read_text())

    data = random.Random(2).randbytes(1_200_000)
    run = world.exec('cat >data; echo $KEY $MORE "[$TENURE_MARKER]"; exit 3', "--cwd=/tmp", "--env=MORE=added")
    check(run.finish(data).check(3, "failed").output, b"of-the-service added []\n", "the task's output")
    check(run.record["containment"]["container"], web["containment"]["container"], "its container")
    with ThreadPoolExecutor(4) as pool:
        check(set(pool.map(lambda _: fetch(web, "/data") == data, range(4))), {True}, "whether the pages are whole")

    other = world.exec("setsid sleep 1201 & echo up; sleep 1202")
    check(other.read_line(), "up", "the first line")
    world.exec("trap '' TERM; setsid sleep 1203 & sleep 1204", "--timeout=3s", "--grace=1s").finish().check(
        124, "timed_out"
    )
    check([runs_on_node(1201), runs_on_node(1203)], [True, False], "what runs")
    other.kill_all()
    check(is_gone_within(1201, 20), True, "whether the tree of a killed caller has ended")
    check_serves(web)

    last = world.exec("trap 'exit 0' TERM; echo up; sleep 1205 & wait")
    check(last.read_line(), "up", "the first line")
    stopped = world.json("stop", "web")
    check((stopped["outcome"], stopped["cleanup"]["state"]), ("stopped", "clean"), "the service's end")
    last.finish().check(143, "interrupted")
    world.check_nothing_is_left()


@scenario("long")
def two_sessions_have_one_name_in_one_namespace(world):
    a, b = [world.serve(SERVER, f"--session={name}", "--publish=8000", "--ready=http:/") for name in "ab"]
    check_in("starting", world.tenure("logs", "web", "--session=a").stdout)
    check(world.tenure("stop", b["id"], "--session=a").returncode, 3, "the status of a stop of the other's")
    check(world.tenure("exec", b["id"], "--session=a", "--", "true").returncode, 3, "the status of an exec there")
    second = world.json("restart", "web", "--session=a")
    check((second["lease"]["generation"], second["lease"]["url"]), (2, a["lease"]["url"]), "the next generation")
    with ThreadPoolExecutor(60) as pool:
        list(pool.map(check_serves, [second, b] * 30))
    check(len(world.objects("pods")), 2, "the pods")
    check(world.tenure("session", "end", "a").returncode, 0, "the status of `session end`")
    check_serves(b)
    world.json("stop", "web", "--session=b")
    world.check_nothing_is_left()


@scenario("long")
def workloads_share_a_proxy_and_can_do_without(world):
    web = world.serve(SERVER)
    task = world.start("echo up; cat")
    check((task.read_line(), len(proxies_of(world))), ("up", 1), "the first line, and the proxies of two workloads")
    [folder] = world.folder.glob("state/clusters/*")
    from_a_sandbox = ["unshare", "--pid", "--fork", "python3", "-c", ASK_FOR_PROXY, f"../../pods/{web['id']}/account"]
    given = [subprocess.check_output(words, cwd=folder) for words in [from_a_sandbox[3:], from_a_sandbox]]
    check(given, [b"1\n", b"0\n"], "who is given the socket")
    other = world.start("echo up; cat", variables={"AWS_PROFILE": "another"})
    check(
        (other.read_line(), len(proxies_of(world))), ("up", 2), "the proxies, with a caller that may be somebody else"
    )
    other.finish().check(0, "succeeded")
    eventually("the unused one has ended", lambda: len(proxies_of(world)) == 1)

    starting = world.start("echo late", "--init-image=localhost/tenure")
    eventually("its pod is made", lambda: len(world.objects("pods")) == 3)
    world.json("stop", folder.name, "--session=@shared")
    check(starting.finish().check(0, "succeeded").output, b"late\n", "the output of one that was starting")
    check_serves(web)
    check(task.finish(b"still there").check(0, "succeeded").output, b"still there", "the task's output")
    world.json("stop", "web")
    check((proxies_of(world), list(world.folder.glob("state/clusters/*"))), ([], []), "the proxies and their folders")
    world.check_nothing_is_left()


@scenario("long")
def a_result_from_a_deleted_pod_is_rejected(world):
    world.serve(SERVER, "--restart=always")
    delete = ["kubectl", f"--namespace={world.namespace}", "delete", "pods", "--all"]
    check(world.tenure("with", "web", "--", *delete).returncode != 0, True, "whether the result is refused")
    eventually("it is back", lambda: (it := world.json("show", "web")["lease"])["generation"] == 2 and it["url"])
    check_serves(world.json("show", "web"))
    check(world.json("stop", "web")["cleanup"]["state"], "clean", "its cleanup")


@scenario("long")
def a_server_that_stops_listening_has_no_address(world):
    web = world.serve("cd /tmp; httpd -f -p $PORT & echo $! >pid; sleep 1206")
    world.exec("kill $(cat /tmp/pid)").finish().check(0, "succeeded")
    eventually("that is seen", lambda: world.json("show", "web")["lease"]["health"] == "not_listening")
    check(subprocess.call(["curl", "-s", web["lease"]["url"]]), 7, "the status of curl")
    impostor = world.exec(
        "httpd -f -p $PORT & until wget -qO- 127.0.0.1:$PORT/pid 2>/dev/null; do :; done; wait", "--cwd=/tmp"
    )
    impostor.read_line()
    for _ in range(6):
        check(subprocess.call(["curl", "-s", web["lease"]["url"]]), 7, "the status of curl, with an exec on the port")
        time.sleep(0.5)
    impostor.process.terminate()
    impostor.finish().check(-signal.SIGTERM, "interrupted")
    world.exec("setsid sleep 1210 & sleep 1; kill -9 0").finish().check(-signal.SIGKILL, "failed")
    check(runs_on_node(1210), False, "whether the daemon runs")
    from_a_sandbox = ["unshare", "--pid", "--fork", "python3", "-c", READ_GREETING, web["id"]]
    greetings = [subprocess.check_output(words, cwd=world.folder) for words in [from_a_sandbox[3:], from_a_sandbox]]
    check([b"container" in greeting for greeting in greetings], [True, False], "who is let in")
    world.exec("true", "--cwd=/missing").finish().check(125, "not_started")
    world.exec(["no-such-program"]).finish().check(127, "not_started")
    check_in("--memory none", world.exec("true", "--memory=64M").finish().errors)
    run = world.exec("setsid sleep 1207 & sleep 1", "--fail-on-leak").finish().check(1, "failed")
    check([it["command"] for it in run.record["cleanup"]["ended"]], ["sleep 1207"], "the leftovers")
    check([runs_on_node(1206), runs_on_node(1207)], [True, False], "what runs")


@scenario("long")
def a_service_that_crashes_does_not_wait_for_an_exec(world):
    world.serve("until [ -e /tmp/crash ]; do sleep 0.5; done; exit 9", "--ready=none")
    world.exec("trap '' TERM; touch /tmp/crash; sleep 1208").finish().check(-signal.SIGKILL, "interrupted")
    check(world.tenure("wait", "web").returncode != 0, True, "whether it has failed")
    record = world.json("show", "web")
    check((record["exit"]["code"], record["cleanup"]["state"], record["cleanup"]["ended"]), (9, "clean", []), "its end")


@scenario("long")
def a_broken_connection_ends_no_service(world):
    world.environment.update(QUICK)
    web = world.serve(SERVER)
    with api_server_killed():
        pass
    check_serves(web)
    [proxy] = proxies_of(world)
    os.kill(proxy, signal.SIGKILL)
    check_serves(web)
    set_link("down")
    try:
        # The two together are longer than a task would last.
        world.exec("touch /tmp/late").finish().check(125, "not_started")
        time.sleep(20)
    finally:
        set_link("up")
    check_serves(web)
    world.exec("test ! -e /tmp/late").finish().check(0, "succeeded")
    check(world.json("stop", "web")["cleanup"]["state"], "clean", "its cleanup")
    world.check_nothing_is_left()


@scenario("long")
def without_a_client_a_service_ends_with_its_renewed_lease(world):
    world.environment.update(TENURE_HEARTBEAT_TIMEOUT="10s")
    web = world.serve(f"sleep 1209 & {SERVER}", "--ttl=10m")
    world.json("renew", "web", "--ttl=45s")
    renewed_at = time.monotonic()

    def deadline_of_job():
        return world.objects("jobs")[0]["spec"]["activeDeadlineSeconds"]

    eventually("the cluster has the new lease", lambda: deadline_of_job() < 300)
    kill_all(guards_of(web))
    check(is_gone_within(1209, 70), True, "whether it has ended")
    lasted = time.monotonic() - renewed_at
    check(43 < lasted < 60, True, f"whether it ended on time, after {lasted:.0f} s")
    eventually("the objects are gone", lambda: not world.objects())


PYTHON_HARNESS = f"""
import tenure
with tenure.session(image="{IMAGE}") as session:
    box = session.serve("box", ["sleep", "600"], ready="none")
    box.upload("data", "/tmp/data")
    print(box.exec("echo $WHO; md5sum </tmp/data", env={{"WHO": "python"}}).output.split()[:2])
    box.download("/tmp/data", "python")
    print(box.record["containment"]["backend"])
"""
NODE_HARNESS = f"""
const s = await (await import("{SDK}/node/lib/index.mjs")).session("n", {{ image: "{IMAGE}", backend: "kubernetes" }});
const box = await s.serve("box", ["sleep", "600"], {{ ready: "none" }});
await box.upload("data", "/tmp/data");
console.log((await box.exec("echo $WHO", {{ env: {{ WHO: "node" }} }})).output.trim(), box.record.containment.backend);
await box.download("/tmp/data", "node");
await s.end();
"""


@scenario("long")
def the_libraries_move_to_the_cluster(world):
    data = random.Random(3).randbytes(700_000)
    (world.folder / "data").write_bytes(data)
    (world.folder / "config").write_text(world.kubectl("config", "view", "--flatten"))
    environment = world.environment | {"KUBECONFIG": str(world.folder / "config"), "PYTHONPATH": f"{SDK}/python"}

    def run(*words, **variables):
        return subprocess.check_output(words, cwd=world.folder, env=environment | variables, text=True, timeout=300)

    run("kubectl", "config", "set-context", "--current", f"--namespace={world.namespace}")
    output = run(sys.executable, "-B", "-c", PYTHON_HARNESS, TENURE_DEFAULT_BACKEND="kubernetes")
    check(output, f"{['python', hashlib.md5(data).hexdigest()]}\nkubernetes\n", "the output of Python's")
    check(run("node", "--input-type=module", "-e", NODE_HARNESS), "node kubernetes\n", "the output of Node's")
    check([(world.folder / name).read_bytes() == data for name in ["python", "node"]], [True] * 2, "the downloads")
    world.check_nothing_is_left()
