"""The new command line lists a release's groups, though that has no calls for many at once."""

import json

from tenure import Client
from tests.commands import tenure


def test_groups_are_listed_from_old_nodes_with_a_shard_down(make_cluster, old):
    nodes = make_cluster(3)
    nodes.launch_all(old, "--replicas=1")
    streams = [f"s{number:02}" for number in range(60)]
    with Client(nodes.address) as client:
        for stream in streams:
            client.declare_group(stream, "w")
        reachable = [each.name for each in client.streams() if each.shard_ids != (2,)]
        client.publish(reachable[-1], "job")
    nodes.kill("c")

    ran = tenure("group", "list", "--json", "--address", nodes.address, "--timeout", "1h")

    assert "cannot read 20 groups" in ran.complaint(3)
    listed = json.loads(ran.data)
    assert [each["stream"] for each in listed] == reachable
    assert [each["ledger"]["ready"] for each in listed] == [0] * 39 + [1]
