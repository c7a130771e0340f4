"""Real nodes for every test that wants them."""

import contextlib
import itertools
from pathlib import Path

import pytest

from tenure_cluster.embedded import EmbeddedNode
from tenure_cluster.local import LocalCluster
from tenure_cluster.settings import Settings
from tests.addresses import hold_dead_address
from tests.secured import secured_cluster

# These need Playwright or other toolchains, so they run only when named, as by their tasks.
collect_ignore = ["conformance", "web/browser"]


@pytest.fixture
def start_server(tmp_path):
    """Start single nodes in this process, with any of the fields of `Settings`."""
    numbers = itertools.count()
    with contextlib.ExitStack() as running:

        def start(*, frozen=False, at=None, **settings):
            if not settings.get("memory"):
                settings.setdefault("data_dir", tmp_path / f"node-{next(numbers)}")
            return running.enter_context(EmbeddedNode(Settings(**settings), frozen=frozen, at=at))

        yield start


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def cluster(tmp_path):
    """Three node processes. Their logs are shown with a failing test."""
    nodes = LocalCluster(tmp_path / "cluster")
    with nodes:
        yield nodes
    # A node that was only reserved has no log.
    for file in filter(Path.exists, map(nodes.log_file, nodes.names)):
        log = file.read_text()
        print(f"--- {file.name}\n{log}")
        assert "Traceback" not in log


@pytest.fixture(scope="module")
def dead_address():
    with hold_dead_address() as address:
        yield address


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    with secured_cluster(tmp_path_factory.mktemp("secured")) as cluster:
        yield cluster
