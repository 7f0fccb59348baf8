"""Checks that the API serves what is in this worktree's database. Run it under `tenure with api`."""

import json
import os
import urllib.request

import psycopg

with urllib.request.urlopen(f"{os.environ['TENURE_URL_API']}/items") as answer:
    served = json.load(answer)
with psycopg.connect(os.environ["DATABASE_URL"]) as db:
    stored = [name for (name,) in db.execute("SELECT name FROM items ORDER BY name")]
assert served == stored, f"the API has {served}, and the database {stored}"
print(*served)
