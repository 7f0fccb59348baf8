"""Services in containers, and who holds their ports."""

import shutil
import socket
import subprocess
import unittest
from typing import Any

from .rig import World, engine, eventually, fetch, first_line, labelled, processes, server


def container_of(record: Any) -> str:
    return str(record["containment"]["container"]["id"])


def a_published_port_belongs_to_its_container(world: World) -> None:
    # The engine accepts on the port from the start, so a test of the host's listener would return too soon.
    late = ["sh", "-c", "sleep 3; " + server("$TENURE_MARKER")[2]]
    first = world.json("serve web --image box --publish 8000", *late)
    url, port = first["lease"]["url"], first["lease"]["port"]
    assert fetch(url) == first["lease"]["marker"]
    [listener] = world.json(f"port {port}")["listeners"]
    assert [listener[key] for key in ("owner", "workload", "container")] == ["mine", first["id"], container_of(first)]
    assert world.json(f"port {port} --session other")["listeners"][0]["owner"] == "other"
    world.run(3, f"port {port} --release --session other")

    second = world.json("restart web")
    assert fetch(url) == second["lease"]["marker"] != first["lease"]["marker"]
    assert [container["Id"] for container in world.containers()] == [container_of(second)] != [container_of(first)]
    world.run(0, f"port {port} --release")
    assert world.json("show web")["cleanup"]["state"] == "clean"


def on_one_loopback_one_container_is_denied_the_others_port(world: World) -> None:
    b = world.json("serve web --session b --image box --port 3902 --strict-port", *server("b", "127.0.0.1:3902"))
    assert b["lease"]["url"] is None
    state = engine("GET", f"/containers/{container_of(b)}/json")["State"]
    inside = ("nsenter", f"--net=/proc/{state['Pid']}/ns/net")
    shared = f"--image box --network container:{container_of(b)}"

    assert "Address already in use" in world.run(1, f"run {shared}", *server("a", "127.0.0.1:3902"))[1]
    world.run(3, "port 3902 --release", under=inside)
    world.run(2, "port 3902 --release")

    a = world.json(f"serve web {shared} --port 3903 --strict-port", *server("a", "127.0.0.1:3903"), under=inside)
    for port, page, owner, record in ((3902, b"b\n", "other", b), (3903, b"a\n", "mine", a)):
        [listener] = world.json(f"port {port}", under=inside)["listeners"]
        assert (listener["owner"], listener["container"]) == (owner, container_of(record)), listener
        assert subprocess.check_output([*inside, "busybox", "wget", "-qO-", f"http://127.0.0.1:{port}"]) == page
    world.run(0, "port 3903 --release", under=inside)

    beside = "run --session b --image box --network service:web"
    assert world.run(0, beside, "wget", "-qO-", "http://127.0.0.1:3902")[0] == "b\n"
    assert engine("GET", f"/containers/{container_of(b)}/json")["State"] == state
    world.run(0, "session end b --session b")
    assert not labelled("tenure.session=b")


def each_exec_is_a_task_in_the_services_container(world: World) -> None:
    web = world.json("serve web --image box --publish 8000 --env KEY=of-the-service", *server("up"))
    line = 'echo $KEY $MORE $PORT "[$TENURE_MARKER]" $PWD; wget -qO- 127.0.0.1:$PORT; exit 3'
    out = world.run(3, "exec web --env MORE=added --cwd /tmp --record record", "sh", "-c", line)[0]
    assert out == "of-the-service added 8000 [] /tmp\nup\n", out
    assert container_of(world.record()) == container_of(web) and world.record()["cleanup"]["state"] == "clean"

    other = world.start("exec web", "sh", "-c", "setsid sleep 7001 & echo up; sleep 7002")
    first_line(other)
    world.run(124, "exec web --timeout 5s --grace 1s", "sh", "-c", "trap '' TERM; setsid sleep 7003 & sleep 7004")
    assert not processes("7003") + processes("7004") and eventually("it runs", lambda: processes("7001") or None)
    other.kill()
    other.communicate()
    eventually("its tree has ended", lambda: not processes("7001") or None)
    assert fetch(web["lease"]["url"]) == "up"

    last = world.start("exec web --record record", "sh", "-c", "trap 'exit 0' TERM; echo up; sleep 7005 & wait")
    first_line(last)
    assert world.json("stop web")["cleanup"]["state"] == "clean"
    last.communicate()
    assert (last.returncode, world.record()["outcome"]) == (143, "interrupted"), world.record()


COMPOSE_FILE = """
services:
  db:
    image: box
    container_name: fixed
    restart: always
    depends_on: [unused]
    ports: ["3904:80"]
    environment: {PAGE: "${WHO}"}
    command: [sh, -c, 'echo $$PAGE >>/data/index.html; exec httpd -f -h /data']
    volumes: ["data:/data"]
  unused:
    image: box
    command: [sleep, "600"]
volumes:
  data:
"""


def each_session_has_a_compose_project_of_its_own(world: World) -> None:
    if not shutil.which("docker-compose"):
        raise unittest.SkipTest("there is no docker-compose")
    (world.folder / "compose.yaml").write_text(COMPOSE_FILE)
    (world.folder / "tenure.toml").write_text('[services.db]\ncompose = "db"\nready = "http:/"\n')
    urls, projects = {}, {}
    for session in ("one", "two"):
        world.env["WHO"] = session
        world.run(0, f"up --session {session}")
        urls[session] = world.run(0, f"url db --session {session}")[0].strip()
        [container] = labelled(f"tenure.session={session}")
        projects[session] = "com.docker.compose.project=" + container["Labels"]["com.docker.compose.project"]
        assert len(labelled(projects[session])) == len(labelled(projects[session], "networks")) == 1
        [listener] = world.json(f"port {urls[session].rsplit(':', 1)[1]} --session one")["listeners"]
        assert (listener["session"], listener["container"]) == (session, container["Id"]), listener
    assert [fetch(url) for url in urls.values()] == ["one", "two"]

    world.run(0, "down --session one")
    assert not labelled(projects["one"]) and not labelled(projects["one"], "networks")
    assert fetch(urls["two"]) == "two"
    world.run(0, "restart db --session two")
    assert fetch(urls["two"]) == "two\ntwo", "its volume lasts"
    world.run(0, "session end two --session two")
    assert not labelled(projects["two"]) and not labelled(projects["two"], "networks")


def each_private_network_has_its_own_container_on_one_port(world: World) -> None:
    def page(session: str) -> str:
        return world.run(0, f"run --private-ports --session {session}", *wget)[0].strip()

    wget = ["busybox", "wget", "-qO-", "http://127.0.0.1:3905"]
    with socket.create_server(("127.0.0.1", 3905)):
        for session in ("here", "there"):
            line = f"serve web --session {session} --private-ports --image box --publish 3905:80"
            assert world.json(line, *server(session, "80"))["containment"]["private_ports"]
        assert [page("here"), page("there")] == ["here", "there"]
        world.run(0, "with web --session here --record record", *wget)
        assert world.record()["attribution"][0]["verdict"] == "accepted"
        assert fetch(world.run(0, "url web --session there")[0].strip()) == "there"
        # The host's listener has the same address as both containers, and is neither's.
        assert world.json("port 3905 --session here")["listeners"][0].get("container") is None
        assert "host's network" in world.run(125, "run --private-ports --image box --network host", "true")[1]
    for session in ("here", "there"):
        world.run(0, f"session end {session} --session {session}")
    world.run(0, "stop proxy --session @shared")


def in_a_private_network_a_compose_service_has_the_port_of_its_file(world: World) -> None:
    if not shutil.which("docker-compose"):
        raise unittest.SkipTest("there is no docker-compose")
    (world.folder / "compose.yaml").write_text(COMPOSE_FILE)
    (world.folder / "tenure.toml").write_text('[services.db]\ncompose = "db"\nready = "http:/"\n')
    for session in ("left", "right"):
        world.env["WHO"] = session
        world.run(0, f"up --private-ports --session {session}")
    for session in ("left", "right"):
        line = f"run --private-ports --session {session}"
        assert world.run(0, line, "busybox", "wget", "-qO-", "http://127.0.0.1:3904")[0].strip() == session
        world.run(0, f"session end {session} --session {session}")
    world.run(0, "stop proxy --session @shared")


CHECKS = [
    a_published_port_belongs_to_its_container,
    on_one_loopback_one_container_is_denied_the_others_port,
    each_exec_is_a_task_in_the_services_container,
    each_session_has_a_compose_project_of_its_own,
    each_private_network_has_its_own_container_on_one_port,
    in_a_private_network_a_compose_service_has_the_port_of_its_file,
]
