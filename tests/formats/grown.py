"""The fixture of a cluster that has changed its nodes, and still has moves to make.

It has the data directories of nodes a, b and c. The first was stopped in good order. The others
were killed, and have their configurations in their journals alone. It is never made again once its
version of the placement file is released. Until then:

    ./run python -m tests.formats.grown tests/formats/placement-1.tar.xz
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from tenure import Client, Outgoing
from tenure_cluster.local import LocalCluster
from tests.formats import stored
from tests.waiting import until

ARCHIVES = sorted(Path(__file__).parent.glob("placement-*.tar.xz"))
_JOBS = [str(number) for number in range(30)]


def check(directory, facts):
    """The nodes get new ports from their --peers, which are not those that formed the cluster."""
    with LocalCluster(directory) as nodes, Client(nodes.address) as client:
        assert _shape(client.status()) == facts["shape"]
        _wait_for(client, client.remove_node("d"))
        nodes.kill("a")
        shutil.rmtree(nodes.data_dir("a"))
        nodes.join("a")
        nodes.wait_until_ready()
        nodes.stop("b")
        assert sorted(record.text for record in client.replay("jobs")) == sorted(_JOBS)


def make(archive):
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        with (
            LocalCluster(directory, nodes=1, options=["--shards=1"]) as nodes,
            Client(nodes.address) as client,
        ):
            for name in ("gone", "b", "c"):
                client.add_node(name, nodes.reserve(name), zone=f"zone-{name}")
            client.remove_node("gone")
            nodes.join("b")
            nodes.join("c")
            _wait_for(client, client.update_cluster(replicas=3, shards=2))
            client.declare_stream("jobs", shards=2, max_age=0)
            client.publish_many("jobs", [Outgoing(text, key=text) for text in _JOBS])
            client.add_node("d", nodes.reserve("d"))
            until(lambda: "d" in client.status().catalog.learners)
            facts = {"shape": _shape(client.status())}
            nodes.kill("b")
            nodes.kill("c")
        for log in directory.glob("*.log"):
            log.unlink()
        (directory / "facts.json").write_text(json.dumps(facts))
        stored.pack(directory, archive)


def _shape(status):
    return {
        "cluster_id": status.cluster_id,
        "zones": {node.name: node.zone for node in status.nodes},
        "voters": [sorted(shard.replicas) for shard in (status.catalog, *status.shards)],
        "waiting": [list(move.waiting_for) for move in status.moves],
    }


def _wait_for(client, version):
    until(lambda: (now := client.status()).placement_version >= version and not now.moves)


if __name__ == "__main__":
    make(sys.argv[1])
