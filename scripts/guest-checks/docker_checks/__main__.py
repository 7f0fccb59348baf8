"""Runs the checks, a few at a time. After each, its containers and its notes of them must be gone."""

import os
import sys
import time
import traceback
import unittest
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from . import compose, engines, rescue, services, tasks, vm
from .rig import GROUP, IS_OUTSIDE, IS_PODMAN, World, engine, make_images


def passes(check: Callable[[World], None]) -> bool:
    world, began = World(check.__name__), time.monotonic()
    try:
        check(world)
        assert not world.containers(), "a container is left"
        assert not list(world.folder.glob("state/containers/*/")), "notes are left"
        result = "ok"
    except unittest.SkipTest as reason:
        result = f"skipped: {reason}"
    except Exception:  # noqa: BLE001 - a failed check is reported, and the rest still run
        result = "FAILED\n" + traceback.format_exc()
    world.close()
    print(f"{check.__name__} ({time.monotonic() - began:.0f} s): {result}", flush=True)
    return not result.startswith("FAILED")


def main() -> int:
    if IS_OUTSIDE:
        vm.await_engine()
    else:
        make_images()
    words = os.environ.get("GUEST_ARGS", "").split()
    wanted = [word.removeprefix("docker:") for word in words if word.startswith("docker:")] or [""]
    common = services.CHECKS + tasks.CHECKS + rescue.CHECKS + engines.CHECKS
    checks = {"docker": common, "compose": compose.CHECKS, "podman": compose.CHECKS + common, "vm": vm.CHECKS}[GROUP]

    def is_wanted(check: Callable[[World], None]) -> bool:
        return any(word in check.__name__ for word in wanted)

    with ThreadPoolExecutor(1 if IS_OUTSIDE else os.cpu_count()) as pool:
        results = list(pool.map(passes, filter(is_wanted, checks)))
    if IS_PODMAN:
        results += map(passes, filter(is_wanted, engines.ROOTLESS_CHECKS))
    return 0 if results and all(results) else 1


status = 1
try:
    status = main()
finally:
    if IS_OUTSIDE:
        engine("POST", "/volumes/create", {"Name": "failed" if status else "passed"})
sys.exit(status)
