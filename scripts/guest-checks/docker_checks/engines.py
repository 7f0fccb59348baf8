"""Which engine a workload gets, and what a rootless one can enforce."""

import subprocess
from pathlib import Path

from .rig import DEV, SOCKET, World, fetch, server


def a_workload_stays_with_the_engine_of_its_context(world: World) -> None:
    def docker_context(line: str) -> None:
        subprocess.run(["docker", "context", *line.split()], env=world.env, user=DEV, check=True, capture_output=True)

    (world.folder / "engine").symlink_to(SOCKET)
    docker_context(f"create first --docker host=unix://{world.folder}/engine")
    docker_context(f"create second --docker host=unix://{world.folder}/absent")
    docker_context("use first")
    world.json("serve web --image box --publish 0.0.0.0:{port}:80", *server("$TENURE_GENERATION"))
    docker_context("use second")
    assert "absent does not answer" in world.run(125, "run --image box", "true")[1]
    assert fetch(world.json("restart web")["lease"]["url"]) == "2"
    world.run(0, "stop web")
    assert world.json("show web")["cleanup"]["state"] == "clean"


def restart_user_manager() -> None:
    for line in ("daemon-reload", f"stop user-{DEV}.slice", f"start user@{DEV}.service"):
        subprocess.run(["systemctl", *line.split()], check=True)


def a_cap_that_the_user_was_not_given_is_not_claimed(world: World) -> None:
    """The user gets the controllers that systemd gave before version 252."""
    setting = Path(f"/run/systemd/system/user@{DEV}.service.d/without-cpu.conf")
    setting.parent.mkdir(exist_ok=True)
    setting.write_text("[Service]\nDelegate=\nDelegate=memory pids\n")
    try:
        restart_user_manager()
        given = Path(f"/sys/fs/cgroup/user.slice/user-{DEV}.slice/user@{DEV}.service/cgroup.controllers").read_text()
        assert given.split() == ["memory", "pids"], given
        world.run(0, "run --image box --record record", "true")
        containment = world.record()["containment"]
        assert containment["limits"] == {"memory_bytes": 1 << 30, "pids": 512}, containment
        assert containment["unenforced"] == ["cpus"], containment
        assert "can't enforce --cpus" in world.run(125, "run --image box --cpus 1", "true")[1]
    finally:
        setting.unlink()
        restart_user_manager()


def caps_that_the_engine_only_reports_are_not_claimed(world: World) -> None:
    """Without systemd's help, rootless Podman gives a container no cgroup."""
    setting = Path("/etc/containers/containers.conf")
    setting.write_text('[engine]\ncgroup_manager = "cgroupfs"\n')
    try:
        restart_user_manager()
        assert world.run(0, "run --image box --record record", "cat", "/sys/fs/cgroup/memory.max")[0] == "max\n"
        assert world.record()["containment"]["unenforced"] == ["memory", "pids", "cpus"], world.record()
    finally:
        setting.unlink()
        restart_user_manager()


CHECKS = [a_workload_stays_with_the_engine_of_its_context]
# Each of these runs alone, because it restarts the engine.
ROOTLESS_CHECKS = [a_cap_that_the_user_was_not_given_is_not_claimed, caps_that_the_engine_only_reports_are_not_claimed]
