"""The fixtures: what one version of Tenure stored, which every later version must open.

Each is an archive that holds

    stopped/     the data directory of a node that was stopped in good order
    killed/      the same node a moment earlier, with nearly all its state in its journals alone
    backup       taken between the two
    facts.json   what the checks need to know

A released version's fixture is never made again. The newest is, until its version is released:

    ./run python -m tests.formats.stored tests/formats/version-2.tar.xz
"""

import json
import math
import shutil
import sys
import tarfile
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest

from tenure import Client, NotFound, OutcomeUnknown, Outgoing, State
from tenure_cluster.embedded import EmbeddedNode
from tenure_cluster.node.node import Node
from tenure_cluster.raft.options import Bounds, Timers
from tenure_cluster.settings import Settings
from tenure_proto import _rules
from tenure_proto.units import KIB
from tests.cluster.recovery import reach, sample
from tests.cluster.wire import RawLink, Wire, append
from tests.commands import tenure
from tests.formats import controlled

ARCHIVES = sorted(Path(__file__).parent.glob("version-*.tar.xz"))
LINE = [f"in line {number}" for number in range(40)]
"""More records of one key than fit in the row of its queue."""
LARGE = b"stays in its segment" * KIB
FAR = timedelta(days=360)
OLD_ID = Outgoing(b"", id="from rules 1")
NEW_IDS = [Outgoing(b"", id=str(number)) for number in range(1500)]
"""Enough for three levels of the id index, if it spills as early as `make` has it do."""


def unpack(archive, directory):
    """Return its facts."""
    with tarfile.open(archive) as files:
        for member in filter(tarfile.TarInfo.isfile, files):
            (directory / member.name).parent.mkdir(parents=True, exist_ok=True)
            (directory / member.name).write_bytes(files.extractfile(member).read())
    return json.loads((directory / "facts.json").read_text())


def check(server, facts):
    """It uses the state up. The node's clock must be frozen, a little after `facts["at"]`."""
    with Client(server.address) as client:
        _check_session(server, client, facts)
        sample.check(client, reach.node(server), facts)
        for text in LINE:
            [job] = client.poll("line", "w", limit=2)
            assert job.text == text
            job.complete()
        if facts.get("has_id_levels"):
            receipts = client.publish_many("ids", [OLD_ID, *NEW_IDS])
            assert [each.offset for each in receipts] == list(range(1 + len(NEW_IDS)))
        if facts.get("has_payload_files"):
            assert [record.payload for record in client.replay("large")] == [LARGE]
        if "controlled" in facts:
            controlled.check(server, client, facts["controlled"])
        _check_timers(server, client, facts)
        if facts.get("has_delays_aside"):
            _check_delays_aside(server, client)
        assert client.status().rules == _rules.NEWEST


def _check_session(server, client, facts):
    [shard] = client.declare_stream("session").shard_ids
    with closing(Wire(server.address)) as wire:
        link = RawLink(wire, shard, facts["session"])
        link.write(2, append("session", b"repeated"))
        link.write(3, append("session", b"third"))
    assert [record.text for record in client.replay("session")] == ["first", "second", "third"]


def _check_timers(server, client, facts):
    def ready():
        return client.ledger("orders", "packers").ready

    assert client.locate("orders", "packers", *facts["places"][4]).state == State.INFLIGHT
    server.advance(sample.LEASE)
    assert ready() == 4 + 4
    server.advance(sample.LONG - 2 * sample.LEASE)
    assert ready() == 4 + 4
    server.advance(sample.LEASE)
    assert ready() == 4 + 4 + 5


def _fill_delays_aside(node, client):
    client.declare_stream("aside", max_age=0.1)
    client.declare_group("aside", "early")
    client.publish("aside", "reserved", delay=FAR)
    client.publish("aside", "backing off")
    client.poll("aside", "early")[0].retry_after(FAR)
    node.advance(1)
    assert list(client.replay("aside")) == []
    client.declare_group("aside", "inheriting")


def _check_delays_aside(server, client):
    client.declare_group("aside", "new")
    server.advance(FAR)
    assert {
        group: [job.text for job in client.poll("aside", group, limit=9)]
        for group in ("early", "inheriting", "new")
    } == {"early": ["reserved", "backing off"], "inheriting": ["reserved"], "new": ["reserved"]}


def check_unfinished_work(server):
    """What only `stopped` has."""
    with Client(server.address) as client:
        assert client.publish("half-declared", "one").offset == 0
        assert client.declare_stream("half-declared").max_bytes == 64 * KIB
        with pytest.raises(NotFound, match="was deleted"):
            client.publish("half-deleted", "again")


def make(archive):
    # Small segments make a small archive, and a journal of several files.
    node = partial(Node, bounds=Bounds(segment_bytes=2 * KIB), timers=Timers(save_s=math.inf))
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch("tenure_cluster.server.server.Node", node),
        patch("tenure_broker.log.id_index.BUCKET_ENTRIES", 1),
    ):
        facts = _record(Path(scratch))
        Path(scratch, "facts.json").write_text(json.dumps(facts))
        pack(Path(scratch), archive)


def pack(directory, archive):
    with tarfile.open(archive, "x:xz", dereference=True) as files:
        for path in sorted(directory.iterdir()):
            files.add(path, path.name, filter=_anonymous)


def _record(directory):
    at, settings = round(time.time()), Settings(data_dir=directory / "stopped")
    with (
        EmbeddedNode(replace(settings, hold_rules=1), frozen=True, at=at) as node,
        closing(Wire(node.address)) as wire,
        Client(node.address) as client,
    ):
        client.declare_stream("ids", dedupe_window=FAR)
        client.publish_many("ids", [OLD_ID])
        [shard] = wire.declare_stream("session").shard_ids
        link = RawLink(wire, shard)
        link.write(1, append("session", b"first"))
    with (
        EmbeddedNode(settings, frozen=True, at=at) as node,
        closing(Wire(node.address)) as wire,
        Client(node.address) as client,
    ):
        facts = sample.fill(client, reach.node(node), partial(node.advance, 1))
        _fill_delays_aside(node, client)
        facts["controlled"] = controlled.fill(node, client)
        client.publish_many("ids", NEW_IDS)
        client.declare_stream("large", max_age=FAR)
        client.publish("large", LARGE)
        client.declare_group("line", "w", ordered=True)
        client.publish_many("line", [Outgoing(text, key="k") for text in LINE])
        client.poll("line", "w", limit=2)[0].release()
        RawLink(wire, shard, link.session).write(2, append("session", b"second"))
        node.advance(0)
        # The node is idle, so these are the files that a SIGKILL would leave.
        shutil.copytree(directory / "stopped", directory / "killed")
        assert tenure("backup", directory / "backup", "--address", node.address).status == 0
        _stop_amid_work(node, client)
    features = {"has_delays_aside": True, "has_id_levels": True, "has_payload_files": True}
    return {**facts, **features, "session": link.session, "at": at}


def _stop_amid_work(node, client):
    client.publish("half-deleted", "its rows are still there")
    with patch("tenure_broker.commands.garbage.collect"):
        client.delete_stream("half-deleted")
        with patch("tenure_cluster.peers.outbox_relay.OutboxRelay.start_deliveries"):
            with pytest.raises(OutcomeUnknown):
                client.declare_stream("half-declared", max_bytes=64 * KIB, timeout=0.2)
            node.__exit__()


def _anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


if __name__ == "__main__":
    make(sys.argv[1])
