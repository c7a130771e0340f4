"""An event loop for async handlers, for a worker that does not run on the program's own."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_EXIT_S = 2.0


@contextmanager
def loop_on_a_thread() -> Iterator[asyncio.AbstractEventLoop]:
    """The caller's thread stays free to stop the worker, even if a handler blocks the loop."""
    loop, leaving = asyncio.new_event_loop(), asyncio.Event()

    def serve() -> None:
        asyncio.set_event_loop(loop)
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            while not leaving.is_set():
                # A task that a handler started can raise these straight through the loop.
                with suppress(SystemExit, KeyboardInterrupt):
                    runner.run(leaving.wait())

    thread = threading.Thread(target=serve, name="tenure-handlers", daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(leaving.set)
        thread.join(_EXIT_S)
