"""The deployments and the drivers, each made once for a run unless a scenario uses it up."""

import contextlib
import functools

import pytest

import tenure
from tenure_cluster.local import LocalCluster, free_ports
from tests.conformance import languages
from tests.conformance.deployment import Deployment
from tests.conformance.stage import Stage
from tests.secured import secured_cluster

pytest.register_assert_rewrite("tests.conformance.scenarios")

_BUILD_TIMEOUT_S = 1200


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.timeout(_BUILD_TIMEOUT_S))  # Any test may be the first to build.


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _without_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _without_skip((yield))


def _without_skip(report):
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"nothing may be skipped: {report.longrepr}"
        vars(report).pop("wasxfail", None)
    return report


@contextlib.contextmanager
def _deployed(directory, *options, size=3):
    with (
        LocalCluster(directory, nodes=size, options=options) as nodes,
        tenure.Client(nodes.address) as admin,
        Deployment(nodes, admin) as deployment,
    ):
        yield deployment
    for name in nodes.names:
        assert "Traceback" not in nodes.log_file(name).read_text()


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    with _deployed(tmp_path_factory.mktemp("plain")) as deployment:
        yield deployment


@pytest.fixture(scope="session")
def misadvertised(tmp_path_factory):
    """Its redirects name an address that is out of reach, as from outside a private network."""
    advertise = f"--advertise=127.0.0.1:{free_ports(1)[0]}"
    with _deployed(tmp_path_factory.mktemp("misadvertised"), advertise) as deployment:
        yield deployment


@pytest.fixture(scope="session")
def unreplicated(tmp_path_factory):
    """Each shard is on one node, so that one can be lost while the others serve."""
    with _deployed(tmp_path_factory.mktemp("unreplicated"), "--replicas=1") as deployment:
        yield deployment


@pytest.fixture
def single(tmp_path):
    """One node with one shard, for one scenario to grow or to replace."""
    with _deployed(tmp_path / "single", "--shards=1", size=1) as deployment:
        yield deployment


@pytest.fixture(scope="session")
def with_tls(tmp_path_factory):
    with (
        secured_cluster(tmp_path_factory.mktemp("secured")) as secured,
        secured.client() as admin,
        Deployment(secured.nodes, admin, secured) as deployment,
    ):
        yield deployment


@pytest.fixture(scope="session")
def driver_of(tmp_path_factory):
    """Gives the command of a language's driver."""

    @functools.cache
    def build(name):
        language = languages.load(name)
        return language.build_driver(
            language.source, tmp_path_factory.mktemp(name), optimized=False
        )

    return build


@pytest.fixture
def new_stage(request, driver_of):
    @contextlib.contextmanager
    def staged(name, deployment="plain", command=None):
        deployed = request.getfixturevalue(deployment)
        try:
            with Stage(languages.load(name), command or driver_of(name), deployed) as stage:
                yield stage
        finally:
            deployed.heal()

    return staged
