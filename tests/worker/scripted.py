"""Handlers that do what the payload says, in a module that a child process can import."""

import asyncio
import contextvars
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import tenure

tenant = contextvars.ContextVar("tenant", default=None)
unstick = threading.Event()


def plain(msg):
    match msg.text:
        case "hang":
            unstick.wait()
        case "exit":
            os._exit(3)
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "fail, then return":
            msg.fail("by hand")
        case "complete, then raise":
            msg.extend(60)
            msg.complete(confirm=False)
            raise ValueError("too late")
        case "settle twice":
            msg.complete()
            try:
                msg.retry()
            except tenure.LeaseLost as error:
                report(error.state)
        case "hand on" | "hand on unconfirmed":
            msg.complete(**_hand_on(msg), confirm=msg.text == "hand on")
        case "hand on, or else return":
            with suppress(tenure.StreamFull):
                msg.complete(**_hand_on(msg))
        case _:
            _without_settling(msg)


async def awaiting(msg):
    match msg.text:
        case "hang":
            await asyncio.Event().wait()
        case "fail, then return":
            await msg.fail("by hand")
        case "complete, then raise":
            await msg.extend(60)
            await msg.complete(confirm=False)
            raise ValueError("too late")
        case "settle twice":
            await msg.complete()
            try:
                await msg.retry()
            except tenure.LeaseLost as error:
                report(error.state)
        case "hand on" | "hand on unconfirmed":
            await msg.complete(**_hand_on(msg), confirm=msg.text == "hand on")
        case "hand on, or else return":
            with suppress(tenure.StreamFull):
                await msg.complete(**_hand_on(msg))
        case _:
            _without_settling(msg)


def _hand_on(msg):
    record = tenure.Outgoing(f"from {msg.offset}".ljust(1000), priority=msg.priority)
    return {"result": f"{msg.age.total_seconds():g} s old", "publish": {"next": [record]}}


def report(value):
    with tenure.Client() as client:
        client.publish("reports", json=value)


def _without_settling(msg):
    match msg.text:
        case "raise":
            raise ValueError(f"attempt {msg.attempts}")
        case "give up":
            raise tenure.Fail("no such customer")
        case "give up in a group":
            raise ExceptionGroup("tasks", [tenure.Fail("no such shop")])
        case "sys.exit":
            sys.exit(4)
        case "cancelled":
            raise asyncio.CancelledError
        case "describe":
            report([msg.stream, msg.offset, msg.key, msg.id, msg.headers, msg.attempts])
        case "tenant":
            assert tenant.get() is None
            tenant.set("acme")
        case "pid":
            report(os.getpid())
        case "start a sleeper" | "start a sleeper and crash":
            sleeper = subprocess.Popen(["sleep", "120"])
            Path(msg.headers["file"]).write_text(str(sleeper.pid))
            if msg.text.endswith("crash"):
                os._exit(3)
            sleeper.wait()
