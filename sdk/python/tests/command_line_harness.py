"""A harness on the command line alone. The Rust suite runs it, since these calls must go on working."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any


def run(command: list[str], timeout: str = "10m") -> dict[str, Any]:
    """Return the record of `command`. When this returns, nothing that it started is left."""
    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder, "record.json")
        # --die-with-parent ends the command even if this script is killed.
        options = ["--quiet", "--die-with-parent", "--timeout", timeout, "--record", str(record)]
        subprocess.run(["tenure", "run", *options, "--", *command], check=False)
        if not record.exists():
            # Bad usage, or both of Tenure's own processes were killed.
            return {"outcome": "unknown", "cleanup": None}
        loaded: dict[str, Any] = json.loads(record.read_text(encoding="utf-8"))
        return loaded


def main() -> int:
    record = run(sys.argv[1:])
    cleanup = record["cleanup"] or {"state": "unknown", "ended": []}
    print(f"outcome: {record['outcome']}")
    for process in cleanup["ended"]:
        print(f"ended a leftover: {process['command']}")
    return 0 if record["outcome"] == "succeeded" and cleanup["state"] == "clean" else 1


if __name__ == "__main__":
    sys.exit(main())
