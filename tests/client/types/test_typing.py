"""What a type checker makes of programs that use the client."""

import ast
import inspect
import re
import sys
import textwrap
from pathlib import Path

from mypy import api

import tenure
from tenure._api.calls import cluster, dead, groups, jobs, records, schedules, streams
from tenure._api.options import PublishOptions

ROOT = Path(__file__).parents[3]

PROGRAM = """
from collections.abc import AsyncIterator, Iterable
from typing import assert_type

import tenure

app = tenure.Worker()

async def forgets(client: tenure.AsyncClient) -> None:
    for message in await client.poll("s", "g"):
        await message.extend(5)
        message.complete()  # unused-coroutine
    async with client.consume("s", "g") as messages:
        async for message in messages:
            message.retry_after(5, "busy")  # unused-coroutine

async def awaits_too_much(client: tenure.Client) -> None:
    for message in client.poll("s", "g"):
        message.extend(5)
        await message.complete()  # misc
    with client.consume("s", "g") as messages:
        await next(messages).release()  # misc

@app.handler("s", "g")
async def forgets_in_a_handler(message: tenure.AsyncMessage) -> None:
    message.fail("bad")  # unused-coroutine

@app.handler("s", "h")
def plain_handler(message: tenure.BlockingMessage) -> None:
    message.fail("bad")

@app.handler("s", "i")
async def plain_annotations(message: tenure.Message) -> None:
    await message.complete()
    message.complete()
    client, blocking = tenure.AsyncClient(), tenure.Client()
    polled: list[tenure.Message] = await client.poll("s", "g")
    polled = blocking.poll("s", "g")
    polled = blocking.complete_many(await client.complete_many(polled))
    consumed: AsyncIterator[tenure.Message] = client.consume("s", "g")
    records: Iterable[tenure.Record] = blocking.consume("s", "g")
    client.consume("s", "g", prefetch="many")  # arg-type

async def publishes(blocking: tenure.Client, client: tenure.AsyncClient, either: bool) -> None:
    assert_type(blocking.publish("s", "x", priority=1), tenure.Receipt)
    assert_type(blocking.publish("s", json=1, confirm=False), None)
    assert_type(blocking.publish("s", "x", confirm=either), tenure.Receipt | None)
    assert_type(await client.publish("s", "x", confirm=True), tenure.Receipt)
    assert_type(await client.publish("s", "x", expires=5, confirm=False), None)
    assert_type(await client.publish("s", "x", confirm=either), tenure.Receipt | None)
    client.publish("s", "x", confirm=False)  # unused-coroutine
    blocking.publish("s", "x", priority="high")  # call-overload
    assert_type(blocking.result("s", "g", blocking.find("s", "g", id="i")), bytes | None)
    texts: dict[str, list[str]] = {"s": ["x"]}
    blocking.poll("s", "g")[0].complete(result="r", publish=texts)
    blocking.poll("s", "g")[0].complete(publish={"s": [b"x", tenure.Outgoing(json=1)]})

@app.task
def resize(name: str, width: int = 640) -> bytes:
    return name.encode()

@app.task(rate="20/s", stream="pages")
async def fetch(url: str) -> list[str]:
    return [url]

@app.cron("@daily", max_attempts=1)
def report() -> int:
    return 1

@app.handler("s", "batches", batch=5)
def load(messages: list[tenure.Message]) -> None: ...

async def enqueues() -> None:
    assert_type(resize("cat"), bytes)
    assert_type(await fetch("u"), list[str])
    assert_type(resize.using(delay=60).enqueue("cat", width=1).result(wait=5), bytes)
    assert_type(await (await fetch.aenqueue("u")).aresult(), list[str])
    assert_type(fetch.find("i"), tenure.JobHandle[list[str]])
    assert_type(report.enqueue().result(), int)
    resize.enqueue("cat", width="wide")  # arg-type
    resize.enqueue_on_completion()  # call-arg
    fetch.using(key="k").outgoing(5)  # arg-type
    resize.using(priority="high")  # arg-type
    fetch.aenqueue("u")  # unused-coroutine
    app.task(concurrency="8")  # call-overload
"""


def test_mypy_reports_each_missing_or_needless_await_and_nothing_else(tmp_path, monkeypatch):
    program = tmp_path / "program.py"
    program.write_text(PROGRAM)
    monkeypatch.setenv("MYPYPATH", f"{ROOT / 'client'}:{ROOT / 'proto'}")
    options = ["--strict", "--config-file=", "--follow-imports=silent"]

    report, _, _ = api.run([*options, f"--cache-dir={tmp_path}", str(program)])

    reported = re.findall(r"program\.py:(\d+): error: .*\[([a-z-]+)\]$", report, re.MULTILINE)
    assert reported == [
        (str(number), line.partition("# ")[2])
        for number, line in enumerate(PROGRAM.splitlines(), start=1)
        if "# " in line
    ], report


def test_the_overloads_of_publish_offer_each_of_its_keywords():
    for client in (tenure.Client, tenure.AsyncClient):
        parameters = set(inspect.signature(client.publish).parameters)
        assert parameters - {"self", "stream", "payload", "confirm"} == set(
            PublishOptions.__annotations__
        )


def public_functions_and_fields():
    """Each annotated public thing in the source, with the module that it is written in."""
    classes = [each for name in tenure.__all__ if inspect.isclass(each := getattr(tenure, name))]
    ours = {
        base for each in classes for base in each.__mro__ if base.__module__.startswith("tenure._")
    }
    for owner in [*ours, records.Leasing, records, streams, cluster, dead, groups, jobs, schedules]:
        tree = ast.parse(textwrap.dedent(inspect.getsource(owner)))
        for node in (tree if inspect.ismodule(owner) else tree.body[0]).body:
            name = node.target.id if isinstance(node, ast.AnnAssign) else getattr(node, "name", "_")
            if not name.startswith("_") or (name == "__init__" and owner not in NOT_CONSTRUCTED):
                yield node, inspect.getmodule(owner)


NOT_CONSTRUCTED = {
    tenure.Record,
    tenure.Iteration,
    tenure.AsyncIteration,
    tenure.Task,
    tenure.JobHandle,
}
"""Users get these from calls, and never make one."""
UNSEEN = {"Plan", "FeedPlan", "Feed"}
"""The clients' methods return what the first two wrap, and an iterator supplies the last."""


def test_every_type_in_a_public_signature_is_exported():
    used = {}
    for node, module in public_functions_and_fields():
        if isinstance(node, ast.AnnAssign):
            annotations = [node.annotation]
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            parameters = [each for each in ast.walk(node.args) if isinstance(each, ast.arg)]
            annotations = [node.returns, *(each.annotation for each in parameters)]
        else:
            continue
        for annotation in filter(None, annotations):
            for each in ast.walk(annotation):
                if isinstance(each, ast.Name) and each.id in vars(module):
                    used[each.id] = vars(module)[each.id]

    ours = {name for name, value in used.items() if not is_foreign(name, value)}
    assert {"Duration", "Start", "Backoff", "Payload", "Receipt"} < ours
    assert ours - UNSEEN - set(tenure.__all__) == set()


def is_foreign(name, value):
    """A type variable, or a name from the standard library."""
    libraries = ("typing", "collections.abc", "datetime", "os")
    return type(value).__name__ in ("TypeVar", "ParamSpec") or any(
        value in (library, getattr(library, name, None))
        for library in map(sys.modules.get, libraries)
    )
