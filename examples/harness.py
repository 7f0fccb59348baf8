#!/usr/bin/env python3
"""Run a command under Tenure, and judge it by its record: harness.py sh -c 'sleep 600 & exit 3'"""

import sys

import tenure

with tenure.session("harness") as session:
    result = session.run(sys.argv[1:], timeout="10m", on_output=sys.stdout.write)
print(f"outcome: {result.outcome}")
for process in result.record["cleanup"]["ended"]:
    print(f"ended a leftover: {process['command']}")
sys.exit(0 if result.ok else 1)
