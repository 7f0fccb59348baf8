"""A task in a pod behaves as on any back end."""

import json
import os
import random
import signal
import subprocess

from support import MARKS, check, check_in, eventually, kubectl, on_node, runs_on_node, scenario


@scenario("short")
def streams_status_and_leftovers(world):
    data = random.Random(1).randbytes(1_500_000)
    line = 'echo "$KEY" >/dev/stderr; setsid sleep 1001 & read go; cat; exit 7'
    kubectl("label", "namespace", world.namespace, "pod-security.kubernetes.io/enforce=restricted")
    run = world.start(line, "--env=KEY=hidden-value", "--timeout=10m")
    while run.read_line("stderr") != "hidden-value":
        pass
    sockets = [path.relative_to(world.folder) for path in world.folder.rglob("*") if path.is_socket()]
    check(
        [(it.parts[1], it.name) for it in sockets], [("clusters", "socket")], "the sockets, which may not be kubectl's"
    )
    objects = world.objects()
    check(sorted(it["kind"] for it in objects), ["Job", "Pod"], "the objects")
    check(
        [word for word in ["hidden-value", "1001", "serviceaccount/"] if word in json.dumps(objects)], [], "the specs"
    )
    check(runs_on_node(1001), True, "whether the daemon runs")
    run.finish(b"go\n" + data).check(7, "failed")
    check(run.output == data, True, "whether the input came back")
    check([it["command"] for it in run.record["cleanup"]["ended"]], ["sleep 1001"], "the leftovers")
    containment = run.record["containment"]
    check((containment["backend"], containment["unenforced"]), ("kubernetes", ["pids", "network"]), "the containment")
    check(runs_on_node(1001), False, "whether the daemon runs")
    world.check_nothing_is_left()


@scenario("short")
def a_timeout_kills_what_ignores_term(world):
    line = "trap '' TERM; setsid sleep 1002 & echo started; sleep 1003"
    run = world.run(line, "--timeout=3s", "--grace=1s").check(124, "timed_out")
    check((run.output, run.record["exit"]["signal"]), (b"started\n", "KILL"), "its output and its end")
    check([runs_on_node(1002), runs_on_node(1003)], [False, False], "what runs")
    world.check_nothing_is_left()


@scenario("long")
def the_pod_is_locked_down(world):
    line = "id -u; touch /x /tmp/x; grep -E 'CapEff|NoNewPrivs' /proc/self/status; ls /var/run/secrets; ls /tmp"
    run = world.run(line, "--quiet").check(0, "succeeded")
    check(run.output.decode().split(), ["65534", "CapEff:", "0" * 16, "NoNewPrivs:", "1", "x"], "its output")
    check_in("Read-only file system", run.errors)
    check_in("/var/run/secrets: No such file", run.errors)


@scenario("long")
def signals_reach_the_command(world):
    line = "trap 'echo usr1' USR1; trap 'echo term; exit 0' TERM; echo ready; while :; do sleep 1; done"
    run = world.start(line, "--grace=30s")
    check(run.read_line(), "ready", "the first line")
    run.process.send_signal(signal.SIGUSR1)
    check(run.read_line(), "usr1", "the answer")
    os.killpg(run.process.pid, signal.SIGTERM)
    run.finish().check(0, "interrupted")
    check(run.output, b"term\n", "the rest")
    world.check_nothing_is_left()


@scenario("long")
def one_file_for_both_streams_keeps_their_order(world):
    line = "for i in $(seq 100); do echo $i; echo $i >&2; done"
    run = world.run(line, "--quiet", stderr=subprocess.STDOUT).check(0, "succeeded")
    check(run.output.split(), [b"%d" % (i // 2) for i in range(2, 202)], "the lines")


@scenario("long")
def a_closed_pipe_and_a_full_disk(world):
    run = world.start(["yes"])
    check(run.read_line(), "y", "the first line")
    run.process.stdout.close()
    run.process.stdout = None
    run.finish().check(-signal.SIGPIPE, "failed")
    with open("/dev/full", "wb") as full:
        run = world.run("echo lost", "--ok-codes=125", stdout=full).check(125, "failed")
    check_in("No space left", run.errors)
    check(run.record["exit"]["code"], 0, "the command's own exit")
    world.check_nothing_is_left()


@scenario("long")
def each_attempt_has_a_new_pod(world):
    run = world.run('hostname; test "$TENURE_ATTEMPT" = 2', "--attempts=3").check(0, "succeeded")
    check(run.output.decode().split(), [f"tenure-{run.record['id']}-{n}" for n in [1, 2]], "the pods")
    check([attempt["exit"]["code"] for attempt in run.record["attempts"]], [1, 0], "the exits")
    world.check_nothing_is_left()


@scenario("long")
def a_missing_program_is_127(world):
    check_in("not found on PATH", world.run(["no-such-program"]).check(127, "not_started").errors)
    world.check_nothing_is_left()


@scenario("long")
def a_memory_kill_is_recorded(world):
    run = world.run(["tail", "/dev/zero"], "--memory=96M", "--cpus=0.9").check(-signal.SIGKILL, "out_of_memory")
    limits = run.record["containment"]["limits"]
    check((limits["memory_bytes"], limits["cpus"]), (96 << 20, 0.9), "the caps")
    world.check_nothing_is_left()


@scenario("long")
def a_template_in_yaml_adds_a_volume(world):
    on_node("echo from-the-node >/marks/template")
    path = world.folder / "pod.yaml"
    text = f"""\
        # As an editor on Windows saves it.
        apiVersion: v1
        kind: Pod
        spec:
          nodeSelector: {{kubernetes.io/hostname: node}}
          volumes: {json.dumps(MARKS["volumes"])}
          containers:
            - name: mine
              volumeMounts: [{{name: marks, mountPath: /marks}}]
    """
    path.write_bytes(text.replace("\n        ", "\r\n").strip().encode("utf-8-sig"))
    run = world.run("cat /marks/template; id -u; pwd", f"--pod-template={path}", "--user=7:8", "--workdir=/tmp")
    check(run.check(0, "succeeded").output, b"from-the-node\n7\n/tmp\n", "its output")


@scenario("long")
def an_image_without_a_shell_takes_init_from_another(world):
    refused = world.run(["echo", "hello"], image="localhost/no-shell").check(125, "not_started")
    check_in("--init-image", refused.errors)
    run = world.run(["echo", "hello"], "--init-image=localhost/tenure", image="localhost/no-shell")
    check(run.check(0, "succeeded").output, b"hello\n", "its output")
    world.check_nothing_is_left()


@scenario("long")
def a_stop_and_the_end_of_a_session_leave_another_sessions_pod(world):
    runs = {
        name: world.start(f"echo up; sleep {n}", f"--session={name}", "--name=same")
        for name, n in [("a", 1004), ("b", 1005)]
    }
    for run in runs.values():
        check(run.read_line(), "up", "the first line")
    check(world.tenure("session", "end", "a").returncode, 0, "the status of `session end`")
    runs["a"].finish().check(-signal.SIGTERM, "stopped")
    check([runs_on_node(1004), runs_on_node(1005)], [False, True], "what runs")
    check(world.tenure("stop", "--session=b", "same").returncode, 0, "the status of `stop`")
    runs["b"].finish().check(-signal.SIGTERM, "stopped")
    eventually("the objects are gone", lambda: not world.objects())


@scenario("long")
def a_stop_with_output_unread_does_not_exit_0(world):
    for sent in [signal.SIGTERM, signal.SIGINT]:
        run = world.start("head -c 400000 /dev/zero", "--grace=1s", "--quiet")
        eventually("the container has ended", lambda: "terminated" in json.dumps(world.objects("pods")))
        os.killpg(run.process.pid, sent)
        run.process.wait(timeout=60)
        run.finish().check(2, "interrupted")
        world.check_nothing_is_left()


@scenario("long")
def a_server_whose_url_has_a_path(world):
    words = ["kubectl", "proxy", "--port=0", "--api-prefix=/clusters/one/", "--reject-paths=^$"]
    with subprocess.Popen(["timeout", "300", *words], stdout=subprocess.PIPE, text=True) as gateway:
        try:
            server = f"http://{gateway.stdout.readline().split()[-1]}/clusters/one"
            config = json.loads(kubectl("config", "view", "--flatten", "--output=json"))
            config["clusters"][0]["cluster"] = {"server": server}
            (world.folder / "config").write_text(json.dumps(config))
            run = world.run("echo ran", variables={"KUBECONFIG": str(world.folder / "config")})
            check(run.check(0, "succeeded").output, b"ran\n", "its output")
        finally:
            gateway.terminate()
