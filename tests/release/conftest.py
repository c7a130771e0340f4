"""The last release, installed beside the working tree. `task test:release` runs these tests."""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest

from tests.release.programs.surface import PACKAGES
from tests.release.versions import MixedCluster, Version

CHECKOUT = Path(__file__).parents[2]


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.release)


@pytest.fixture(scope="session")
def release_python() -> Path:
    """The Python of an environment that holds the release, and nothing of the working tree."""
    subprocess.run([CHECKOUT / "scripts/install-release"], check=True)
    environment = CHECKOUT / ".venv-release"
    python = environment / "bin/python"
    # PYTHONPATH, for one, could put the working tree first, and it would be compared with itself.
    for package in PACKAGES:
        locate = [python, "-c", f"import {package}; print({package}.__file__)"]
        found = Path(subprocess.check_output(locate, text=True).strip())
        assert found.is_relative_to(environment), f"the release's Python imports {found}"
    return python


@pytest.fixture(scope="session")
def old(release_python):
    return Version(release_python)


@pytest.fixture(scope="session")
def new():
    return Version(Path(sys.executable))


@pytest.fixture
def make_cluster(tmp_path):
    """Make clusters with no node started yet. Their logs are shown with a failing test."""
    clusters = []
    with contextlib.ExitStack() as running:

        def make(size):
            nodes = MixedCluster(tmp_path / f"cluster-{len(clusters)}", nodes=size)
            clusters.append(nodes)
            running.callback(nodes.close)
            return nodes

        yield make
    logs = {path: path.read_text() for path in sorted(tmp_path.glob("cluster-*/*.log"))}
    for path, log in logs.items():
        print(f"--- {path.relative_to(tmp_path)}\n{log}")
    assert not [path for path, log in logs.items() if "Traceback" in log]
