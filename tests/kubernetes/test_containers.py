"""The pods' containers, run in Docker from the real image, and operated as the how-to says."""

import dataclasses
import json
import socket
import ssl

import httpx
import pytest

from tenure_cluster.config.sources import variable_of
from tenure_cluster.settings import Settings
from tenure_proto._addresses import split_address
from tests.kubernetes.docker_pods import PROBES, DockerPods, built_image
from tests.kubernetes.manifests import NAMESPACE, Manifests, container_of, environment_of
from tests.waiting import PATIENCE, until

# The first test waits for the image to be built.
pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(900)]

FOUNDERS = ["tenure-0", "tenure-1", "tenure-2"]
GATEWAY = "tenure-web-any"


@dataclasses.dataclass
class Cluster:
    pods: DockerPods
    manifests: Manifests
    token: str | None
    waiting: dict[str, list[bool]] = dataclasses.field(default_factory=dict)
    """The results of each pod's probes while only the first node and the gateway ran."""

    def start_node(self, ordinal):
        return self.pods.start(self.manifests, self.manifests.node(ordinal))

    def probes(self, name):
        return [self.pods.passes(name, kind) for kind in PROBES]

    def wait_until_ready(self, *names):
        for name in names:
            until(lambda name=name: self.pods.passes(name, "readinessProbe"))

    def tenure(self, *words):
        """The how-to's shell function."""
        words += ("--token-file", "/dev/stdin") if self.token else ()
        done = self.pods.execute("tenure-0", "tenure", *words, stdin=self.token or "")
        assert done.returncode == 0, done.stderr
        return done.stdout

    def status(self):
        return json.loads(self.tenure("status", "--json"))


@pytest.fixture(scope="module")
def image():
    with built_image() as image:
        yield image


@pytest.fixture(scope="module", params=["secure", "insecure"])
def cluster(request, image, built, source, tmp_path_factory):
    manifests = built(request.param)
    token = (source / "secure/secrets/admin.token").read_text().strip()
    with DockerPods(image, tmp_path_factory.mktemp("volumes")) as pods:
        cluster = Cluster(pods, manifests, token if request.param == "secure" else None)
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
    cluster.tenure("publish", "orders", "one", "--address", f"tenure.{NAMESPACE}.svc:7400")

    trust = ssl.create_default_context(cafile=source / "secure/secrets/common/ca.pem")
    scheme = "https" if cluster.token else "http"
    url = f"{scheme}://{cluster.pods.address(GATEWAY, 'web')}/v1/streams/orders"
    bearer = {"Authorization": f"Bearer {cluster.token}"} if cluster.token else {}
    for host in ("tenure-web", f"tenure-web.{NAMESPACE}.svc"):
        with httpx.Client(verify=trust, trust_env=False, timeout=PATIENCE) as http:
            headers = {"Host": f"{host}:7480", **bearer}
            reply = http.get(url, headers=headers, extensions={"sni_hostname": host})
        assert reply.json()["name"] == "orders"


def test_a_node_stops_cleanly_and_returns_on_its_volume_or_an_empty_one(cluster):
    before = cluster.status()["cluster_id"]

    assert cluster.pods.delete("tenure-1") == 0
    cluster.wait_until_ready(cluster.start_node(1))
    assert cluster.pods.delete("tenure-2") == 0
    cluster.pods.delete_claim("data-tenure-2")
    cluster.wait_until_ready(cluster.start_node(2))

    after = cluster.status()
    assert after["cluster_id"] == before
    assert [node["name"] for node in after["nodes"] if node["up"]] == FOUNDERS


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
