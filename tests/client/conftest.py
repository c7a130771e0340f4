import contextlib
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest

import tenure
from tenure._io.side_thread import log_writer
from tests.client.awaiting import Awaiting, running_loop
from tests.relay import Relay
from tests.waiting import PATIENCE


@pytest.fixture(params=["async", "blocking"])
def connect(request):
    """Make clients of one kind. Either kind is used through blocking calls."""
    with contextlib.ExitStack() as stack:
        loop = stack.enter_context(running_loop()) if request.param == "async" else None

        def connect(*args, **kwargs):
            if loop is None:
                client = tenure.Client(*args, **kwargs)
            else:
                client = Awaiting(tenure.AsyncClient(*args, **kwargs), loop)
            stack.callback(client.close, timeout=0.2)
            return client

        yield connect


@pytest.fixture
def client(server, connect):
    return connect(server.address)


@pytest.fixture
def relay():
    """Start relays to any address, which are closed when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda *to, **how: stack.enter_context(contextlib.closing(Relay(*to, **how)))


@pytest.fixture
def meanwhile():
    """Start a call on another thread, and return its future."""
    pool = ThreadPoolExecutor(16)
    yield pool.submit
    pool.shutdown(wait=False)


@pytest.fixture(autouse=True)
def logged(caplog):
    """Return the client's log records that contain a given text. No test may log an error."""
    caplog.set_level(logging.INFO, "tenure")

    def records_with(text):
        log_writer.flush(PATIENCE)
        return [r for r in caplog.records if r.name == "tenure" and text in r.getMessage()]

    yield records_with
    errors = [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]
    # Older versions of grpcio log this, harmlessly, whenever two event loops use it.
    assert not [r for r in errors if not (r.exc_info and r.exc_info[0] is BlockingIOError)]
