"""What Kubernetes' own controllers and scheduler make of the secure overlay.

The machines and volumes are only objects, and the tests report on pods as a kubelet would.
"""

import itertools
import json
import shlex

import pytest

from tests.kubernetes import how_to
from tests.kubernetes.manifests import NAMESPACE
from tests.waiting import until

pytestmark = pytest.mark.kubernetes

NODES, GATEWAYS = (f"app.kubernetes.io/component={each}" for each in ("node", "gateway"))
FOUNDERS = {"tenure-0", "tenure-1", "tenure-2"}
# The first zone's machines are the roomiest, so the scheduler would otherwise choose them.
CORES = {"a-1": 64, "a-2": 64, "a-3": 64, "b-1": 4, "c-1": 4}


def zone_of(machine):
    return machine.partition("-")[0]


def machine(name, cores):
    labels = {"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": zone_of(name)}
    room = {"cpu": cores, "memory": f"{4 * cores}Gi", "pods": 100}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {"capacity": room, "allocatable": room},
    }


def volume(number):
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": f"disk-{number}"},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "20Gi"},
            "csi": {"driver": "none", "volumeHandle": str(number)},
        },
    }


@pytest.fixture(scope="module", autouse=True)
def applied(plane, source):
    hardware = [*itertools.starmap(machine, CORES.items()), *map(volume, range(5))]
    plane.output("create", "--filename=-", objects=hardware)
    plane.output("apply", "--kustomize", source / "secure")


def machines_of(plane, selector, count):
    """Wait until that many pods have machines, and give those by the pods' names."""

    def scheduled():
        pods = plane.find("pods", selector)
        machines = {name: pod["spec"].get("nodeName") for name, pod in pods.items()}
        return len(machines) == count and all(machines.values()) and machines

    return until(scheduled)


def report(plane, ready):
    """Say that the first three nodes run, and which of them are ready."""
    for number, name in enumerate(sorted(machines_of(plane, NODES, 3)), 1):
        condition = {"type": "Ready", "status": str(name in ready)}
        status = {"phase": "Running", "podIP": f"192.0.2.{number}", "conditions": [condition]}
        patch = json.dumps({"status": status})
        plane.output("patch", "pod", name, "--subresource=status", f"--patch={patch}")


def stopping(plane):
    pods = plane.find("pods", NODES)
    return [name for name, pod in pods.items() if "deletionTimestamp" in pod["metadata"]]


def confirm_stop(plane, name):
    """Wait until this pod, and no other, is told to stop. Then say that it has."""
    assert until(lambda: stopping(plane)) == [name]
    plane.kubectl("delete", "pod", name, "--force", "--wait=false")


def endpoints_of(plane, service):
    """Whether the service leads to each pod that it lists."""
    slices = plane.find("endpointslices", f"kubernetes.io/service-name={service}").values()
    return {
        endpoint["targetRef"]["name"]: endpoint["conditions"]["ready"]
        for each in slices
        for endpoint in each["endpoints"] or ()
    }


def can_evict(plane, name):
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name},
        "deleteOptions": {"dryRun": ["All"]},
    }
    path = f"/api/v1/namespaces/{NAMESPACE}/pods/{name}/eviction"
    done = plane.kubectl("create", f"--raw={path}", "--filename=-", objects=[eviction])
    assert done.returncode == 0 or "disruption budget" in done.stderr, done.stderr
    return done.returncode == 0


def test_all_nodes_start_at_once_and_each_kind_of_pod_spreads_over_zones(plane):
    nodes, gateways = machines_of(plane, NODES, 3), machines_of(plane, GATEWAYS, 2)

    assert nodes.keys() == FOUNDERS
    assert set(map(zone_of, nodes.values())) == {"a", "b", "c"}
    assert len(set(map(zone_of, gateways.values()))) == 2


def test_the_documented_function_gives_a_pods_zone(plane):
    kubectl = f'kubectl() {{ command {shlex.join(plane.command)} "$@"; }}'

    for name, its_machine in machines_of(plane, NODES, 3).items():
        assert how_to.run(kubectl, how_to.function("zone"), f"zone {name}") == zone_of(its_machine)


def test_peers_find_every_node_and_clients_only_the_ready(plane):
    report(plane, ready={"tenure-1"})

    until(lambda: endpoints_of(plane, "tenure-nodes") == dict.fromkeys(FOUNDERS, True))
    expected = {"tenure-0": False, "tenure-1": True, "tenure-2": False}
    until(lambda: endpoints_of(plane, "tenure") == expected)


def test_a_node_can_be_evicted_only_while_the_others_are_ready(plane):
    def healthy():
        return plane.find("poddisruptionbudgets")["tenure"]["status"]["currentHealthy"]

    report(plane, ready=FOUNDERS)
    until(lambda: healthy() == 3)
    assert can_evict(plane, "tenure-0")

    report(plane, ready=FOUNDERS - {"tenure-2"})
    until(lambda: healthy() == 2)
    assert not can_evict(plane, "tenure-0")


def test_an_update_stops_the_next_node_only_once_the_last_is_ready(plane):
    def updated():
        return plane.find("statefulsets")["tenure"]["status"].get("updatedReplicas")

    report(plane, ready=FOUNDERS)
    plane.output("set", "image", "statefulset/tenure", "node=tenure:next")

    for count, name in enumerate(sorted(FOUNDERS, reverse=True), 1):
        confirm_stop(plane, name)
        # The controller writes this after it has acted on the new pod.
        until(lambda count=count: updated() == count)
        assert stopping(plane) == []
        report(plane, ready=FOUNDERS)


def test_the_documented_command_gives_a_pod_a_new_volume(plane):
    def volume_of(name):
        return plane.find("persistentvolumeclaims")[f"data-{name}"]["spec"]["volumeName"]

    machines_of(plane, NODES, 3)
    lost = volume_of("tenure-1")

    plane.output(*how_to.arguments("kubectl", "pod/tenure-1"))
    confirm_stop(plane, "tenure-1")

    assert machines_of(plane, NODES, 3).keys() == FOUNDERS
    assert volume_of("tenure-1") != lost


def test_a_fourth_pod_gets_a_machine_of_its_own_and_its_volume_outlasts_it(plane):
    plane.output("scale", "statefulset", "tenure", "--replicas=4")
    assert len(set(machines_of(plane, NODES, 4).values())) == 4

    plane.output("scale", "statefulset", "tenure", "--replicas=3")
    confirm_stop(plane, "tenure-3")

    assert machines_of(plane, NODES, 3).keys() == FOUNDERS
    # With an owner, it would be deleted after that.
    claim = plane.find("persistentvolumeclaims")["data-tenure-3"]
    assert "ownerReferences" not in claim["metadata"]
