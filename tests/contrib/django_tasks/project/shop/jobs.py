"""A worker of the project's own, with typed tasks."""

import threading
import time

from asgiref.sync import sync_to_async
from django.db import connections

import tenure
from tenure.contrib.django import close_old_connections, setup

setup()

from shop.models import Order  # noqa: E402
from shop.notes import note, note_connection, wait_for  # noqa: E402

app = tenure.Worker()
app.middleware(close_old_connections)


@app.task
def use_connection() -> None:
    note_connection()


@app.task
async def use_connection_async() -> None:
    await sync_to_async(note_connection)()


@app.task(processes=True)
def count_orders() -> None:
    note(f"{Order.objects.count()} orders")


@app.task(concurrency=2)
async def hold_orm_thread(gate: str) -> None:
    await sync_to_async(lambda: (note("holding"), wait_for(gate)))()


@app.task
async def watch_connection() -> None:
    """Holding on to the connection keeps the garbage collector from closing it."""
    await Order.objects.acount()
    used = await sync_to_async(lambda: connections["default"])()

    def watch():
        while used.connection is not None:
            time.sleep(0.01)
        note("closed")

    threading.Thread(target=watch, daemon=True).start()
