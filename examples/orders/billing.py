"""A worker that charges each order once, and each customer's orders in the order placed."""

import logging
import sqlite3
from contextlib import closing

import tenure

CREDIT_CENTS = 10_000

app = tenure.Worker()
log = logging.getLogger("billing")


def connect() -> sqlite3.Connection:
    database = sqlite3.connect("billing.db", timeout=30)
    database.execute(
        "CREATE TABLE IF NOT EXISTS charges (id TEXT PRIMARY KEY, customer TEXT, cents INTEGER)"
    )
    return database


# An ordered group hands out one order per customer at a time, across all workers. So the
# balance read here cannot change before the charge is written.
@app.handler("orders", group="billing", ordered=True, concurrency=8, timeout=60)
def charge(msg: tenure.Message) -> None:
    order = msg.json()
    with closing(connect()) as database, database:
        # A worker that dies after the commit leaves its message to be delivered again.
        if database.execute("SELECT 1 FROM charges WHERE id = :id", order).fetchone():
            return
        [owed] = database.execute(
            "SELECT total(cents) FROM charges WHERE customer = :customer", order
        ).fetchone()
        if owed + order["cents"] > CREDIT_CENTS:
            raise tenure.Fail("over the credit limit")
        database.execute("INSERT INTO charges VALUES (:id, :customer, :cents)", order)
    log.info("charged order %r", order["id"])
