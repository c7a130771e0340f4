"""The `tenure_server` fixture.

pytest loads this module in every run wherever Tenure is installed, so the server and the client
are imported only once a test asks for the fixture.
"""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    import pluggy

    from tenure_cluster.testing import TenureServer

_SERVER = pytest.StashKey["TenureServer"]()


@pytest.fixture
def tenure_server(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator["TenureServer"]:
    """A real, empty Tenure node on a manual clock. Clients with no address connect to it."""
    from tenure_cluster.testing import serving

    with serving(tmp_path_factory.mktemp("tenure")) as server:
        request.node.stash[_SERVER] = server
        yield server
        del request.node.stash[_SERVER]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, "pluggy.Result[pytest.TestReport]", None]:
    report = (yield).get_result()
    if report.failed and _SERVER in item.stash:
        report.sections.append(("Tenure server log", item.stash[_SERVER]._log()))
