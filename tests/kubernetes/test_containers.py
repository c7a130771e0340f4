"""The pods' containers, run in Docker from the real image, and operated as the how-to says."""

import dataclasses
import json
import re
import socket
import ssl
from pathlib import Path

import httpx
import pytest

from tenure_cluster.config.sources import variable_of
from tenure_cluster.settings import Settings
from tenure_proto._addresses import split_address
from tests.kubernetes import how_to
from tests.kubernetes.docker_pods import PROBES, DockerPods, ExitedError, built_image
from tests.kubernetes.manifests import (
    NAMESPACE,
    Manifests,
    build,
    container_of,
    environment_of,
    grown_copy,
)
from tests.waiting import PATIENCE, until

# The first test waits for the image to be built.
pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(900)]

FOUNDERS = ["tenure-0", "tenure-1", "tenure-2"]
NEWCOMERS = ["tenure-3", "tenure-4"]
GATEWAY = "tenure-web-any"


@dataclasses.dataclass
class Cluster:
    pods: DockerPods
    manifests: Manifests
    overlay: str
    source: Path
    waiting: dict[str, list[bool]] = dataclasses.field(default_factory=dict)
    """The results of each pod's probes while only the first node and the gateway ran."""

    def start_node(self, ordinal):
        return self.pods.start(self.manifests, self.manifests.node(ordinal))

    def probes(self, name):
        return [self.pods.passes(name, kind) for kind in PROBES]

    def wait_until_ready(self, *names):
        for name in names:
            until(lambda name=name: self.pods.passes(name, "readinessProbe"))

    def wait_until_joined(self, name):
        """A new pod exits if it has not been added in time, and the kubelet starts it again."""

        def is_ready():
            self.pods.restart_if_exited(name)
            try:
                return self.pods.passes(name, "readinessProbe")
            except ExitedError:
                return False

        until(is_ready)

    def replace_volume(self, ordinal):
        assert self.pods.delete(f"tenure-{ordinal}") == 0
        self.pods.delete_claim(f"data-tenure-{ordinal}")
        self.wait_until_ready(self.start_node(ordinal))

    def shell(self, *script):
        """Run a script that has the how-to's function `tenure`."""
        tenure = how_to.function("tenure")
        if self.overlay == "insecure":
            tenure = re.sub(r'(?<="\$@").*\n.*', "", tenure)
        return how_to.run(self.pods.kubectl_function(), tenure, *script, cwd=self.source.parents[1])

    def status(self):
        return json.loads(self.shell("tenure status --json"))


@pytest.fixture(scope="module")
def image():
    with built_image() as image:
        yield image


@pytest.fixture(scope="module", params=["secure", "insecure"])
def cluster(request, image, built, source, tmp_path_factory):
    manifests = built(request.param)
    with DockerPods(image, tmp_path_factory.mktemp("volumes")) as pods:
        cluster = Cluster(pods, manifests, request.param, source)
        pods.start(manifests, manifests.gateway())
        until(lambda: pods.passes(GATEWAY, "startupProbe"))
        cluster.waiting[GATEWAY] = cluster.probes(GATEWAY)
        first = cluster.start_node(0)
        until(lambda: pods.passes(first, "startupProbe"))
        cluster.waiting[first] = cluster.probes(first)
        cluster.start_node(1)
        cluster.start_node(2)
        cluster.wait_until_ready(*FOUNDERS, GATEWAY)
        yield cluster


def test_a_pod_that_waits_for_others_is_alive_but_not_ready(cluster):
    assert cluster.waiting == {name: [True, True, False] for name in ("tenure-0", GATEWAY)}
    assert cluster.probes("tenure-0") == cluster.probes(GATEWAY) == [True, True, True]


def test_every_declared_port_is_open(cluster):
    for pod in cluster.manifests.pods():
        for port in container_of(pod)["ports"]:
            address = cluster.pods.address(pod["metadata"]["name"], port["name"])
            socket.create_connection(split_address(address), PATIENCE).close()


def test_clients_are_served_under_the_names_of_the_services(cluster, source):
    cluster.shell(f"tenure publish orders one --address tenure.{NAMESPACE}.svc:7400")

    trust = ssl.create_default_context(cafile=source / "secure/secrets/common/ca.pem")
    token = (source / "secure/secrets/admin.token").read_text().strip()
    is_secure = cluster.overlay == "secure"
    scheme = "https" if is_secure else "http"
    url = f"{scheme}://{cluster.pods.address(GATEWAY, 'web')}/v1/streams/orders"
    bearer = {"Authorization": f"Bearer {token}"} if is_secure else {}
    for host in ("tenure-web", f"tenure-web.{NAMESPACE}.svc"):
        with httpx.Client(verify=trust, trust_env=False, timeout=PATIENCE) as http:
            headers = {"Host": f"{host}:7480", **bearer}
            reply = http.get(url, headers=headers, extensions={"sni_hostname": host})
        assert reply.json()["name"] == "orders"


def test_a_node_stops_cleanly_and_returns_on_its_volume_or_an_empty_one(cluster):
    before = cluster.status()["cluster_id"]

    assert cluster.pods.delete("tenure-1") == 0
    cluster.wait_until_ready(cluster.start_node(1))
    cluster.replace_volume(2)

    after = cluster.status()
    assert after["cluster_id"] == before
    assert [node["name"] for node in after["nodes"] if node["up"]] == FOUNDERS


@pytest.mark.parametrize("cluster", ["secure"], indirect=True)
def test_the_cluster_grows_to_five_loses_volumes_and_shrinks_to_three(cluster, tmp_path):
    zones = dict(zip(FOUNDERS + NEWCOMERS, "abcab", strict=True))
    zone = f"zone() {{ case $1 in {' '.join(f'{n}) echo {z};;' for n, z in zones.items())} esac; }}"
    cluster.shell("tenure publish kept before")

    cluster.manifests = Manifests(build(grown_copy(cluster.source, tmp_path)))
    assert cluster.manifests.get("StatefulSet", "tenure")["spec"]["replicas"] == 5
    cluster.start_node(3)
    cluster.start_node(4)
    adding, waiting = how_to.block("tenure node add").split("tenure cluster")
    cluster.shell(zone, adding)
    for name in NEWCOMERS:
        cluster.wait_until_joined(name)
    cluster.shell(f"tenure cluster{waiting}")

    grown = cluster.status()
    assert {node["name"]: node["zone"] for node in grown["nodes"] if node["up"]} == zones
    assert {name for shard in grown["shards"] for name in shard["replicas"]} == zones.keys()
    for shard in grown["shards"]:
        assert sorted(zones[name] for name in shard["replicas"]) == ["a", "b", "c"]

    # The first is among TENURE_PEERS, which no longer describes the cluster, and the last is not.
    cluster.replace_volume(0)
    cluster.replace_volume(4)
    cluster.shell("tenure publish kept between", how_to.block("tenure node remove"))

    assert [node["name"] for node in cluster.status()["nodes"]] == FOUNDERS
    for name in NEWCOMERS:
        until(lambda name=name: cluster.probes(name) == [True, True, False])
        assert cluster.pods.delete(name) == 0
    cluster.wait_until_ready(*FOUNDERS, GATEWAY)
    assert cluster.shell("tenure tail kept --no-follow --raw").split() == ["before", "between"]


def test_the_base_alone_refuses_to_serve(image, built, tmp_path):
    manifests = built("base")

    with DockerPods(image, tmp_path) as pods:
        for name in [pods.start(manifests, pod) for pod in manifests.pods()]:
            assert pods.exit_status(name) != 0
            assert "pass --insecure" in pods.log(name)


def test_each_of_a_nodes_variables_is_a_setting(overlay):
    """The server ignores one that is not like any."""
    given = {name for name in environment_of(overlay.node()) if name.startswith("TENURE_")}

    assert given - {variable_of(field.name) for field in dataclasses.fields(Settings)} == set()
