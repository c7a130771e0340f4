"""Nodes that are far apart."""

import contextlib
import os

import tenure
from tenure_cluster.local import LocalCluster, free_ports
from tenure_proto.units import MIB
from tests.cluster.vitals import events, wait_for_first_choice
from tests.relay import Relay


def test_large_records_on_long_links_depose_no_leader(tmp_path):
    payloads = [os.urandom(8 * MIB) for _ in range(2)]
    ports = free_ports(6)
    cluster = LocalCluster(tmp_path, ports=ports[:3])
    with contextlib.ExitStack() as stack:
        relays = []
        for name, known, real in zip(cluster.names, ports[:3], ports[3:], strict=True):
            relays.append(Relay(f"127.0.0.1:{real}", port=known))
            stack.callback(relays[-1].close)
            stack.callback(cluster.close)
            cluster.start(name, f"--listen=127.0.0.1:{real}", f"--advertise=127.0.0.1:{real}")
        cluster.wait_until_ready()
        wait_for_first_choice(cluster)
        client = stack.enter_context(tenure.Client(f"127.0.0.1:{ports[3]}"))
        client.declare_stream("jobs")

        def elections():
            return sum(len(events(cluster, name, "elected leader")) for name in cluster.names)

        before = elections()
        for relay in relays:
            relay.delay_s = 0.075
        client.publish_many("jobs", payloads, timeout=60)

        assert elections() == before
        assert [record.payload for record in client.replay("jobs")] == payloads
