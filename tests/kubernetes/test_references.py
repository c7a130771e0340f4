"""The objects refer to each other rightly. The API server looks at each one alone."""

import re
from importlib.metadata import version

import pytest

from tests.kubernetes.manifests import ROOT, container_of, port_of, selects

pytestmark = pytest.mark.kubernetes


def selected(manifests, labels):
    return [pod for pod in manifests.pods() if selects(labels, pod)]


def test_each_service_leads_to_ports_of_its_own_pods(overlay):
    node, gateway = overlay.pods()
    expected = {"tenure": node, "tenure-nodes": node, "tenure-web": gateway}

    for name, pod in expected.items():
        service = overlay.get("Service", name)["spec"]
        assert selected(overlay, service["selector"]) == [pod]
        for port in service["ports"]:
            assert port_of(pod, port["targetPort"]) == port["port"]


def test_each_kind_of_pod_has_a_budget_of_one(overlay):
    for name, pod in zip(("tenure", "tenure-web"), overlay.pods(), strict=True):
        budget = overlay.get("PodDisruptionBudget", name)["spec"]
        assert selected(overlay, budget["selector"]["matchLabels"]) == [pod]
        assert budget["maxUnavailable"] == 1


def test_each_kind_of_pod_is_spread_over_zones_and_hosts(overlay):
    for pod in overlay.pods():
        spread = {
            each["topologyKey"]: selected(overlay, each["labelSelector"]["matchLabels"])
            for each in pod["spec"]["topologySpreadConstraints"]
        }
        assert spread == {"topology.kubernetes.io/zone": [pod], "kubernetes.io/hostname": [pod]}


def test_pods_run_this_version_as_the_images_user_on_a_read_only_root(overlay):
    user = re.search(r"^USER (.+)", (ROOT / "deploy/Dockerfile").read_text(), re.MULTILINE)[1]

    for pod in overlay.pods():
        context, container = pod["spec"]["securityContext"], container_of(pod)
        assert f"{context['runAsUser']}:{context['runAsGroup']}" == user
        assert context["fsGroup"] == context["runAsGroup"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert container["image"].endswith(f":{version('tenure')}")


def open_ports(manifests, pod, caller=None):
    """The pod's ports that admit another pod of its namespace, or else one of any namespace."""
    [policy] = [each["spec"] for each in manifests.of_kind("NetworkPolicy")]
    declared = {port["name"] for port in container_of(pod)["ports"]}
    if pod not in selected(manifests, policy["podSelector"]["matchLabels"]):
        return declared

    def admits(source):
        if "namespaceSelector" in source:
            return not source["namespaceSelector"]
        return caller in selected(manifests, source["podSelector"].get("matchLabels", {}))

    rules = [r for r in policy["ingress"] if "from" not in r or any(map(admits, r["from"]))]
    return declared & {port["port"] for rule in rules for port in rule["ports"]}


def test_without_tokens_other_namespaces_are_kept_out(built):
    manifests = built("insecure")
    node, gateway = manifests.pods()

    assert open_ports(manifests, node) == open_ports(manifests, gateway) == set()
    assert open_ports(manifests, node, node) == open_ports(manifests, node, gateway) == {"grpc"}
    assert open_ports(manifests, gateway, node) == {"web"}


def test_with_tokens_only_nodes_reach_the_port_for_peers(built):
    manifests = built("secure")
    node, gateway = manifests.pods()

    assert open_ports(manifests, node, node) == {"grpc", "peers"}
    assert open_ports(manifests, node) == open_ports(manifests, node, gateway) == {"grpc"}
    assert open_ports(manifests, gateway) == {"web"}


def test_a_gateway_has_no_nodes_key_and_no_pod_has_the_operators_files(built):
    node, gateway = (set(each["data"]) for each in built("secure").of_kind("Secret"))

    assert gateway == {"ca.pem", "web.pem", "web.key"}
    assert not node & {"ca.key", "admin.token"}
