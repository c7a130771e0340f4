"""The suite's end of a driver: a client of any language, as Python objects.

Each method that starts with `start_` returns a `Call` at once. The others wait for the answer, and
raise an error as `Refused`.
"""

import contextlib
import itertools
import json
import subprocess
import threading
from base64 import b64decode, b64encode
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

import pytest

from tests.environment import inherited_environment
from tests.waiting import PATIENCE


class Refused(Exception):
    def __init__(self, kind, message="", state=None, results=None):
        super().__init__(f"{kind}: {message}")
        self.kind, self.message, self.state = kind, message, state
        self.results = [each.get("kind") or Receipt(**each) for each in results or ()]
        """For each record, its receipt or the kind of its error."""


@contextlib.contextmanager
def refused(*kinds):
    """Expect an error of one of these kinds. It is the `value` of what this yields."""
    with pytest.raises(Refused) as raised:
        yield raised
    if raised.value.kind not in kinds:
        raise raised.value


class Receipt(NamedTuple):
    shard: int
    offset: int
    duplicate: bool


@dataclass
class Record:
    """With `attempts` and a `handle`, it is a message."""

    shard: int
    offset: int
    payload: bytes = field(repr=False)
    headers: dict
    priority: int
    published_at_ms: int
    key: str | None = None
    id: str | None = None
    attempts: int | None = None
    handle: int | None = None

    @classmethod
    def of(cls, shown):
        given = {name: shown.get(name) or None for name in ("key", "id")}
        given |= {"payload": b64decode(shown["payload"]), "headers": shown.get("headers") or {}}
        return cls(**shown | given)

    @property
    def text(self):
        return self.payload.decode()


def record(payload, **options):
    """A record to publish."""
    payload = payload.encode() if isinstance(payload, str) else payload
    return {"payload": b64encode(payload).decode(), **options}


class Call(Future):
    def __init__(self, number, parse):
        super().__init__()
        self.number = number
        self._parse = parse

    def wait(self):
        return self._parse(self.result(PATIENCE + 10))

    def kind(self):
        """Wait, and return the kind of its error, or "ok"."""
        try:
            self.wait()
        except Refused as error:
            return error.kind
        return "ok"


class Driver:
    def __init__(self, command, environment, timeout_s=PATIENCE):
        self.process = subprocess.Popen(
            [*command, str(round(timeout_s * 1000))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=client_environment(environment),
        )
        self._numbers = itertools.count(1)
        self._calls = {}
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        try:
            if failure is None:
                self.exit()
        finally:
            self.process.kill()
            self._reader.join()
            with contextlib.suppress(BrokenPipeError), self.process:
                pass

    def exit(self):
        """Have the driver close its client."""
        self.process.stdin.close()
        assert self.process.wait(PATIENCE) == 0

    def start(self, op, parse=lambda answer: answer, **arguments):
        call = Call(next(self._numbers), parse)
        self._calls[call.number] = call
        line = json.dumps({"call": call.number, "op": op, **arguments})
        self.process.stdin.write(line.encode() + b"\n")
        self.process.stdin.flush()
        return call

    def cancel(self, call):
        self.start("cancel", target=call.number).wait()

    def catch_up(self):
        """Wait until the driver has read every call so far."""
        self.start("cancel", target=0).wait()

    def start_publish(self, stream, payload, *, timeout_ms=None, **options):
        given = {"stream": stream, "record": record(payload, **options)}
        given |= {"timeout_ms": timeout_ms} if timeout_ms else {}
        return self.start("publish", lambda receipt: Receipt(**receipt), **given)

    def publish(self, stream, payload, **options):
        return self.start_publish(stream, payload, **options).wait()

    def publish_many(self, stream, records):
        receipts = self.start("publish_many", stream=stream, records=records).wait()
        return [Receipt(**each) for each in receipts or ()]

    def start_poll(self, stream, group, *, limit=1, wait_ms=0, **options):
        given = {"stream": stream, "group": group, "limit": limit, "wait_ms": wait_ms, **options}
        return self.start("poll", lambda messages: list(map(Record.of, messages or ())), **given)

    def poll(self, stream, group, **options):
        return self.start_poll(stream, group, **options).wait()

    def start_settle(self, message, verb, **options):
        return self.start("settle", message=message.handle, verb=verb, **options)

    def settle(self, message, verb, **options):
        self.start_settle(message, verb, **options).wait()

    def complete_many(self, messages):
        lost = self.start("complete_many", messages=[each.handle for each in messages]).wait()
        return [each for each in messages if each.handle in (lost or ())]

    def consume(self, stream, group, **options):
        return Source(self, self.start("consume", stream=stream, group=group, **options).wait())

    def subscribe(self, stream, start):
        return Source(self, self.start("subscribe", stream=stream, start=start).wait())

    def ledger(self, stream, group, **options):
        return self.start("ledger", stream=stream, group=group, **options).wait()

    def _read(self):
        try:
            for answer in map(json.loads, self.process.stdout):
                call = self._calls.pop(answer["call"])
                if error := answer.get("error"):
                    call.set_exception(Refused(**error))
                else:
                    call.set_result(answer.get("ok"))
        finally:
            for call in list(self._calls.values()):
                call.set_exception(EOFError("the driver has stopped answering"))


@dataclass
class Source:
    """A consumer or a subscription."""

    driver: Driver
    handle: int

    def start_next(self):
        return self.driver.start(
            "next", lambda shown: shown and Record.of(shown), source=self.handle
        )

    def next(self):
        return self.start_next().wait()

    def take(self, count):
        return [self.next() for _ in range(count)]

    def close(self):
        self.driver.start("close", source=self.handle).wait()


def client_environment(settings):
    """This process's environment, with `settings` in place of any that a client would read."""
    return inherited_environment() | {name: str(value) for name, value in settings.items() if value}
