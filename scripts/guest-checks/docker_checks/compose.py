"""The keys of a Compose file that making a container does not carry out."""

import shutil
import unittest

from .rig import World, fetch

SERVICES = """
services:
  db:
    image: box
    container_name: known-as
    expose: ["80"]
    ipc: shareable
    volumes: ["data:/data", ".:/out"]
    secrets: [password]
    configs: [{source: settings, target: /etc/settings}]
    command:
      - sh
      - -c
      - |
        trap 'echo asked >>/out/events; sleep 8; echo stopped >>/out/events; exit' TERM
        cat /run/secrets/password /etc/settings >/data/index.html
        httpd -f -h /data & wait
    post_start:
      - {command: [sh, -c, 'sleep 5; echo $$WORD $$(id -u) $$PWD >/dev/shm/started'], environment: {WORD: a$$b},
         user: "7", working_dir: /etc}
      - command: cp /dev/shm/started /out/events
    pre_stop:
      - command: sh -c 'sleep 1; echo stopping >>/out/events'
    stop_grace_period: 2m
  beside:
    image: box
    network_mode: service:db
    ipc: service:db
    volumes_from: [db]
    command: [sh, -c, 'wget -qO- 127.0.0.1 | cat - /data/index.html >/out/beside']
  peer:
    image: box
    scale: 2
    volumes: [".:/out"]
    command: [wget, -qO, /out/peer, known-as]
volumes:
  data:
secrets:
  password: {environment: PASSWORD}
configs:
  settings: {content: "costs $$5"}
"""
ENTRIES = """
[services]
db = { compose = "db", ready = "http:/", env = { PASSWORD = "secret, " } }
beside = { compose = "beside", oneshot = true, needs = ["db"] }
peer = { compose = "peer", oneshot = true, needs = ["db"] }
"""
BROKEN_SERVICES = """
services:
  shared: {image: box, command: [sleep, "600"], pid: host}
  alone: {image: box, command: [sleep, "600"], volumes_from: [hooked]}
  hooked: {image: box, command: [sleep, "600"], post_start: [{command: [sh, -c, exit 9]}]}
  polite: {image: box, command: [sh, -c, 'trap "exit 0" TERM; sleep 600 & wait'], post_start: [{command: ["false"]}]}
  stuck: {image: box, command: [sleep, "600"], post_start: [{command: [sleep, "600"]}]}
"""
BROKEN_ENTRIES = """
[services]
shared = { compose = "shared", ready = "none" }
alone = { compose = "alone", ready = "none" }
hooked = { compose = "hooked", ready = "none" }
polite = { compose = "polite", oneshot = true }
stuck = { compose = "stuck", ready = "none", ready_timeout = "2s" }
"""


def write_project(world: World, services: str, entries: str) -> None:
    if not shutil.which("docker-compose"):
        raise unittest.SkipTest("there is no docker-compose")
    (world.folder / "compose.yaml").write_text(services)
    (world.folder / "tenure.toml").write_text(entries)


def a_service_starts_shares_and_stops_as_under_compose(world: World) -> None:
    write_project(world, SERVICES, ENTRIES)
    page, events = "secret, costs $5", world.folder / "events"
    world.run(0, "up db")
    assert events.read_text() == "a$b 7 /etc\n", "it was ready before post_start had ended"
    assert fetch(world.run(0, "url db")[0].strip()) == page

    world.run(0, "up")
    assert [(world.folder / name).read_text() for name in ("beside", "peer")] == [2 * page, page]
    assert "`scale` is ignored" in "".join(world.run(0, "logs peer"))

    world.run(0, "down")
    assert events.read_text().splitlines()[1:] == ["stopping", "asked", "stopped"], events.read_text()


def a_key_that_fails_or_cannot_be_honoured_is_named(world: World) -> None:
    write_project(world, BROKEN_SERVICES, BROKEN_ENTRIES)
    for name, status, complaint in (
        ("shared", 125, "has `pid`, which Tenure can't honour"),
        ("alone", 125, "`volumes_from` of the Compose service alone names hooked"),
        ("hooked", 1, "`post_start` has failed: sh exited with 9"),
        ("polite", 1, "`post_start` has failed"),
        ("stuck", 124, "not ready after 2s"),
    ):
        said = "".join(world.run(status, f"up {name}"))
        assert complaint in said, said


CHECKS = [a_service_starts_shares_and_stops_as_under_compose, a_key_that_fails_or_cannot_be_honoured_is_named]
