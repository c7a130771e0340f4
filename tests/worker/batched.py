"""Batch handlers that do what the payloads say, in a module that a child process can import."""

import asyncio
import threading

import tenure
from tests.worker.scripted import report

unstick = threading.Event()


def plain(messages):
    _settlements(messages)
    if messages[-1].text == "hang":
        unstick.wait()
    _end(messages)


async def awaiting(messages):
    await asyncio.gather(*_settlements(messages))
    if messages[-1].text == "hang":
        await asyncio.Event().wait()
    _end(messages)


def _settlements(messages):
    return [
        each.complete() if each.text == "complete" else each.fail("by hand")
        for each in messages
        if each.text in ("complete", "fail")
    ]


def _end(messages):
    if messages[-1].text == "raise":
        raise ValueError
    if messages[-1].text == "give up":
        raise tenure.Fail("all of them")
    report([each.text for each in messages])
