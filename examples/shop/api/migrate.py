"""Applies each file in migrations/ once."""

import os
from pathlib import Path

import psycopg

with psycopg.connect(os.environ["DATABASE_URL"]) as db:
    db.execute("CREATE TABLE IF NOT EXISTS migrations (name text PRIMARY KEY)")
    for path in sorted(Path("migrations").glob("*.sql")):
        if db.execute("INSERT INTO migrations VALUES (%s) ON CONFLICT DO NOTHING", [path.name]).rowcount:
            db.execute(path.read_bytes())
            print(f"applied {path.name}")
