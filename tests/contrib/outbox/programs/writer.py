"""writer.py FRAMEWORK NAME: place orders, each with a job, until SIGTERM.

Some transactions and savepoints are rolled back. A job's payload is its order's name, which ends in
a number that counts up.
"""

import itertools
import os
import random
import signal
import sys
import time
from contextlib import contextmanager, suppress

_, framework, writer = sys.argv
stop_requests = []
signal.signal(signal.SIGTERM, lambda *_: stop_requests.append(True))

if framework == "django":
    import django
    from django.db import connection
    from django.db.transaction import atomic

    from tenure.contrib.django import outbox

    django.setup()
    transaction = savepoint = atomic

    def insert(name, stream, key):
        connection.cursor().execute("INSERT INTO orders VALUES (%s)", [name])
        outbox.publish(stream, name, key=key)
else:
    import sqlalchemy as sa
    from sqlalchemy.orm import Session

    from tests.contrib.outbox.databases import orders, outbox, with_savepoints

    session = Session(with_savepoints(sa.create_engine(os.environ["TENURE_DATABASE_URL"])))
    transaction, savepoint = session.begin, session.begin_nested

    def insert(name, stream, key):
        session.execute(orders.insert().values(name=name))
        outbox.publish(session, stream, name, key=key)


class ChangeOfMind(Exception):
    pass


@contextmanager
def mostly_committed(begin):
    with suppress(ChangeOfMind), begin():
        yield
        if random.random() < 0.2:
            raise ChangeOfMind


def place_order():
    key = random.choice([None, f"{writer}-a", f"{writer}-b", f"{writer}-c"])
    insert(f"{writer} {next(numbers)}", random.choice(["narrow", "wide"]), key)


numbers, parent = itertools.count(), os.getppid()
while not stop_requests and os.getppid() == parent:
    with mostly_committed(transaction):
        place_order()
        with mostly_committed(savepoint):
            place_order()
        place_order()
    time.sleep(random.uniform(0, 0.04))
