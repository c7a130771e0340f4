"""Which connections a search probes, under a manual clock."""

import itertools
from random import Random

from tenure._core.net.endpoints import Endpoints
from tenure_proto.v1.admin_pb2 import NodeStatus


def test_addresses_that_are_no_longer_advertised_are_forgotten():
    endpoints = Endpoints(["given:1"], lambda: 0, Random(1))
    endpoints.identify("given:1", "a")
    endpoints["given:1"].replies = 1
    for restart in range(100):
        endpoints.advertise([NodeStatus(name="b", addresses=[f"pod-{restart}:1"])])
        endpoints.forget_unused()
        for name in endpoints.to_probe(0):
            endpoints[name].asked_at = 0
    assert {name for name in endpoints if "given" not in name} == {"pod-99:1"}


def test_only_the_newest_list_takes_a_node_away():
    endpoints = Endpoints(["given:1"], lambda: 0, Random(1))
    endpoints["given:1"].replies = 1
    for version, new_cluster, listed, probed in [
        (1, False, "a", {"a:1"}),
        (5, False, "b", {"b:1"}),
        (1, False, "a", {"a:1", "b:1"}),
        (5, False, "b", {"b:1"}),
        (0, True, "c", {"c:1"}),
    ]:
        nodes = [NodeStatus(name=listed, addresses=[f"{listed}:1"])]
        endpoints.advertise(nodes, version, new_cluster=new_cluster)
        assert set(endpoints.to_probe(0)) == {"given:1", *probed}


def test_only_the_last_redirects_are_kept_and_only_until_a_list_comes():
    endpoints = Endpoints(["given:1"], lambda: 0, Random(1))
    for number in range(100):
        assert endpoints.redirect(f"member-{number}:1")
        for name in endpoints.to_probe(0):
            endpoints[name].asked_at = 0
    assert set(endpoints) == {"given:1", *(f"member-{number}:1" for number in range(84, 100))}
    endpoints.advertise([])
    endpoints.forget_unused()
    assert set(endpoints) == {"given:1"}


def test_hung_spares_are_passed_over_but_only_up_to_one_for_each_node():
    now = 0
    endpoints = Endpoints(["balancer:1"], lambda: now, Random(1))
    endpoints.advertise([NodeStatus(name=name, up=True) for name in "abc"])
    endpoints.identify("balancer:1", "a")
    for now in range(100):
        for name in endpoints.to_probe(0):
            endpoints[name].asked_at, endpoints[name].probe = now, object()
    assert list(endpoints) == ["balancer:1", "balancer:1#2", "balancer:1#3", "balancer:1#4"]


def test_clients_that_dial_in_step_still_each_meet_every_node():
    """As many clients as nodes, taking strict turns, would each get the same node every time."""
    now, turns = 0, itertools.cycle("abc")
    clients = [Endpoints(["balancer:1"], lambda: now, Random(seed)) for seed in range(3)]
    for tick in range(100):
        now = tick * 0.015
        for endpoints in clients:
            endpoints.advertise([NodeStatus(name=name, up=True) for name in "abc"])
            for name in list(endpoints.to_probe(0.01)):
                endpoints[name].asked_at = now
                endpoints.identify(name, endpoints[name].node or next(turns))
    assert all(endpoints.of_node(node) for endpoints in clients for node in "abc")


def test_addresses_that_a_balancer_stands_in_for_are_seldom_tried():
    now = 0
    endpoints = Endpoints(["balancer:1"], lambda: now, Random(1))
    endpoints.advertise([NodeStatus(name="c", addresses=["hidden:1"])])
    endpoints.identify("balancer:1", "a")
    endpoints.identify("balancer:1#2", "b")
    tries = 0
    for tick in range(100):
        now = 1 + tick * 0.015
        if "hidden:1" in endpoints.to_probe(0.015):
            endpoints["hidden:1"].asked_at, tries = now, tries + 1
    assert tries == 2
