"""The `tenure_server` fixture.

pytest loads this module in every run wherever Tenure is installed, so the server and the client
are imported only once a test asks for the fixture. For the same reason it uses nothing that
pytest 6.2 lacks, which is the oldest to run on Python 3.11.
"""

from collections.abc import Generator, Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    import pluggy

    from tenure_cluster.testing import TenureServer

_servers: dict[pytest.Item, "TenureServer"] = {}


@pytest.fixture
def tenure_server(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator["TenureServer"]:
    """A real, empty Tenure node on a manual clock. Clients with no address connect to it."""
    if find_spec("fcntl") is None:
        pytest.fail(
            "the tenure_server fixture runs a node, which needs Linux or macOS. On Windows, run "
            "the tests under WSL, or start a node in Docker and set TENURE_ADDRESS.",
            pytrace=False,
        )
    from tenure_cluster.testing import serving

    with serving(tmp_path_factory.mktemp("tenure")) as server:
        _servers[request.node] = server
        yield server
        del _servers[request.node]


def pytest_collection_finish(session: pytest.Session) -> None:
    """A node needs gRPC's fork handlers, which an earlier test's client would turn off for good."""
    if any("tenure_server" in getattr(item, "fixturenames", ()) for item in session.items):
        from tenure_proto import _fork_handlers

        _fork_handlers.decide(needed=True)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, "pluggy.Result[pytest.TestReport]", None]:
    report = (yield).get_result()
    if report.failed and item in _servers:
        report.sections.append(("Tenure server log", _servers[item]._log()))
