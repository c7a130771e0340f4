import asyncio
import os
import sys

from asgiref.sync import sync_to_async
from django.tasks import task

import tenure
from shop.models import Order, OutOfStock
from shop.notes import note, note_connection, wait_for


@task
def ship(order_id):
    return Order.objects.filter(id=order_id).update(shipped=True)


@task(queue_name="mail")
async def send_receipt(order_id):
    await asyncio.sleep(0)
    return f"receipt for {(await Order.objects.aget(id=order_id)).item}"


@task
def echo(*args, **kwargs):
    return {"args": args, "kwargs": kwargs}


@task
def write_note(text):
    note(text)


@task
def sell(item):
    try:
        {}[item]
    except KeyError as error:
        raise OutOfStock(f"no {item}") from error


@task
async def sell_async(item):
    raise OutOfStock(f"no {item}")


@task(takes_context=True, backend="patient")
def call_bank(context, opens_at_attempt):
    if context.attempt < opens_at_attempt:
        raise ConnectionRefusedError("the bank is closed")
    return context.attempt


@task(takes_context=True)
def describe_self(context):
    """What the task sees of itself, and what anyone else sees of it meanwhile."""
    views = context.task_result, describe_self.get_result(context.task_result.id)
    return [[each.id, each.status, each.worker_ids, each.task.priority] for each in views]


@task
def evaluate(name, padding=""):
    return {
        "set": set,
        "nan": lambda: float("nan"),
        "large": lambda: "x" * 2**20,
        "small": lambda: "x",
        "exit": lambda: sys.exit(3),
        "give up": _give_up,
        "hand on": _hand_on,
    }[name]()


def _hand_on():
    # Not at the top: it would set Django up, which a worker's child must do by itself.
    from shop import jobs

    jobs.use_connection.enqueue_on_completion()


def _give_up():
    raise tenure.Fail("no use")


@task(takes_context=True)
def hold(context, gate):
    note(f"began {context.attempt}")
    wait_for(gate)
    return context.attempt


@task
def process_id():
    Order.objects.count()
    return os.getpid()


@task
def use_connection():
    note_connection()


@task
async def use_connection_async():
    await sync_to_async(note_connection)()


def plain_function():
    note("a plain function was called")


def generator():
    yield
