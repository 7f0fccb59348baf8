"""Plays the scenarios that the arguments name, by name or by group. scripts/check-kubernetes starts this."""

import os
import signal
import sys
import time
import traceback

import conform  # noqa: F401
import faults  # noqa: F401
import fleet  # noqa: F401
import refusals  # noqa: F401
import services  # noqa: F401
import tasks  # noqa: F401
from support import SCENARIOS, World


def main():
    if "CLUSTER" not in os.environ:
        sys.exit("run this through scripts/check-kubernetes")
    # A shell has its background jobs ignore SIGINT, and the commands under test must not inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    chosen = []
    for word in sys.argv[1:]:
        names = [name for name, (group, _) in SCENARIOS.items() if word in (name, group)]
        if not names:
            sys.exit(f"{word} is no group, and none of these scenarios: {', '.join(SCENARIOS)}")
        chosen += names
    failures = 0
    for name in chosen:
        began, world = time.monotonic(), World(f"{name[:50]}-{os.getpid()}")
        try:
            SCENARIOS[name][1](world)
            print(f"ok      {name} ({time.monotonic() - began:.0f} s)", flush=True)
        except Exception:  # noqa: BLE001 - a failed scenario is reported, and the rest still run
            failures += 1
            print(f"FAILED  {name}\n{traceback.format_exc()}", flush=True)
        finally:
            world.close()
    if failures:
        sys.exit(f"{failures} of {len(chosen)} scenarios failed")


if __name__ == "__main__":
    main()
