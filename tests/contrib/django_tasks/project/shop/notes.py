"""How jobs tell a test what they did, and wait for it: through files in the project's directory."""

import time
from pathlib import Path

from django.db import connection


def note(text):
    with Path("notes").open("a") as notes:
        notes.write(f"{text}\n")


def wait_for(gate):
    while not Path(gate).exists():
        time.sleep(0.01)


def note_connection():
    """Note whether this database connection has served a job before."""
    with connection.cursor() as cursor:
        cursor.execute("CREATE TEMPORARY TABLE IF NOT EXISTS uses (one integer)")
        cursor.execute("INSERT INTO uses VALUES (1)")
        cursor.execute("SELECT count(*) FROM uses")
        note("new" if cursor.fetchone() == (1,) else "reused")
