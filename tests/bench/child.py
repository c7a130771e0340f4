"""A coroutine in a process of its own, and the pipe to it."""

import asyncio
import gc
import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Awaitable, Callable
from multiprocessing.connection import Connection
from typing import Any, Self

import uvloop

from tests.bench.load import TrialError

# Not fork: this process uses gRPC, whose threads a fork would leave behind.
_SPAWN = multiprocessing.get_context("spawn")
_ANSWER_TIMEOUT_S = 60


class Parent:
    """The child's end of the pipe."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe

    def tell(self, news: object = None) -> None:
        self._pipe.send(news)

    async def cue(self) -> None:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._pipe, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(self._pipe)
        self._pipe.recv()


class Child:
    """Runs `role(parent, *arguments)` on uvloop, until the block ends."""

    def __init__(self, name: str, role: Callable[..., Awaitable[None]], *arguments: object) -> None:
        self.name = name
        self._pipe, far_end = _SPAWN.Pipe()
        self._process = _SPAWN.Process(target=_main, args=(far_end, role, arguments), daemon=True)
        self._process.start()
        self.pid = self._process.pid
        far_end.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def cue(self) -> None:
        self.check()
        self._pipe.send(None)

    def has_news(self) -> bool:
        return self._pipe.poll()

    def check(self) -> None:
        """Raise the error of a child that should have nothing to say."""
        if self.has_news():
            self.news()

    def news(self) -> Any:
        if not self._pipe.poll(_ANSWER_TIMEOUT_S):
            raise TrialError(f"the {self.name} gave no answer in {_ANSWER_TIMEOUT_S} s")
        try:
            news = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise TrialError(f"the {self.name} died") from None
        if isinstance(news, TrialError):
            raise TrialError(f"the {self.name} failed: {news}")
        return news


def _main(pipe: Connection, role: Callable[..., Awaitable[None]], arguments: tuple) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which ends us.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # Otherwise the client that imports the most would pay for it at every full collection.
    gc.freeze()
    try:
        uvloop.run(role(Parent(pipe), *arguments))
    except Exception:
        pipe.send(TrialError(traceback.format_exc()))


def _end_with_parent() -> None:
    multiprocessing.parent_process().join()
    os._exit(1)
