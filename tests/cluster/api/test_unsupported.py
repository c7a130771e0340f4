"""Requests that need newer rules than the cluster runs are refused, and never ignored."""

import pytest

import tenure
from tenure_cluster.shard.admission import RULES_BY_KIND
from tenure_proto.v1 import admin_pb2
from tenure_proto.v1.commands_pb2 import Append, Command, Settle, Sweep
from tenure_proto.v1.records_pb2 import Batch
from tenure_proto.v1.refusal_pb2 import Refusal
from tests.cluster.wire import RawLink, append, refusal

NAMES = {"stream": "jobs", "group": "workers"}
LEASE = "0-2-1-1"
FIELD_15 = b"\x7a\x00"


def batch(version, tail=b""):
    encoded = Batch(version=version, payload_sizes=[0]).SerializeToString()
    return Command(append=Append(stream="jobs", batch=encoded + tail))


def refusal_on_a_link(wire, command):
    [shard] = wire.declare_stream("jobs").shard_ids
    refused, after = RawLink(wire, shard).write(1, command, append("jobs", b"a")).outcomes
    assert after.HasField("appended")
    assert after.appended.first_offset == 0
    return refused.refused


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (Command.FromString(FIELD_15), "a command of an unknown kind"),
        (Command(settle=Settle(lease=LEASE, verb=7, ranges=[0, 1])), "a newer verb"),
        (Command(sweep=Sweep(**NAMES, action=4, all=True)), "a newer action"),
        (batch(3), "a batch of version 3"),
        # In today's Batch, field 4 must be text.
        (batch(3, b"\x22\x01\xff"), "a batch of version 3"),
    ],
)
def test_a_command_from_a_newer_client_is_unsupported(wire, command, words):
    refused = refusal_on_a_link(wire, command)
    assert refused.reason == Refusal.UNSUPPORTED
    assert f"{words} needs rules 3 or later, but the cluster runs rules 2" in refused.message
    assert "node local runs version" in refused.message


@pytest.mark.parametrize(
    "command",
    [
        Command(),
        Command(settle=Settle(lease=LEASE, verb=-1, ranges=[0, 1])),
        Command(sweep=Sweep(**NAMES, all=True)),
        batch(0),
    ],
)
def test_a_command_that_no_version_will_send_is_invalid(wire, command):
    assert refusal_on_a_link(wire, command).reason == Refusal.INVALID_ARGUMENT


def test_a_unary_call_from_a_newer_client_is_unsupported(wire):
    wire.declare_group("jobs", "workers")
    sweep = admin_pb2.SweepRequest(sweep={**NAMES, "action": 4})
    assert refusal(wire.admin.Sweep, sweep).reason == "UNSUPPORTED"
    assert refusal(wire.settle, f"{LEASE}.0", 7).reason == "UNSUPPORTED"


NEED_RULES_2 = [
    ("DeclareGroup", {"stream": "new", "name": "g", "settings": {"max_inflight": 1}}),
    ("UpdateGroup", {"stream": "jobs", "name": "workers", "settings": {"paused": True}}),
    ("DeclareSchedule", {"name": "n", "stream": "new", "timing": {"every_ms": 1000}}),
    ("DeleteSchedule", {"name": "n"}),
    ("Publish", {"stream": "new", "records": [{"controls": {"priority": 1}}]}),
    ("Complete", {"token": f"{LEASE}.0", "publish": [{"stream": "new", "records": [{}]}]}),
    ("GetResult", NAMES),
    ("Cancel", {"cancel": NAMES}),
    ("Reschedule", {"reschedule": NAMES}),
    ("Seek", {"seek": NAMES}),
    ("Find", {**NAMES, "id": "a"}),
]


def test_under_rules_1_job_control_is_unsupported_and_only_looking_works(start_server, connect):
    wire = connect(start_server(hold_rules=1, shards=1).address)
    wire.jobs("DeclareGroup", stream="jobs", name="workers", settings={"max_attempts": 1})
    wire.jobs("Publish", stream="jobs", records=[{"controls": {}}, {}])
    refusals = [refusal(wire.jobs, rpc, **fields) for rpc, fields in NEED_RULES_2]
    assert {each.reason for each in refusals} == {"UNSUPPORTED"}
    commands = [Command(**{kind: NAMES}) for kind in ("cancel", "reschedule", "seek")]
    commands += [batch(2), Command(complete={"lease": LEASE, "offsets": [0]})]
    refusals += [each.refused for each in RawLink(wire, 0).write(1, *commands).outcomes]
    assert all("node local runs with --hold-rules 1" in each.message for each in refusals)
    assert wire.streams() == ["jobs"]

    wire.settle(wire.poll(**NAMES)[0].token, "FAIL", reason="bad")
    assert len(wire.jobs("Peek", **NAMES, state="READY").records) == 1
    assert len(wire.jobs("SearchDeadLetters", **NAMES, reason="bad").letters) == 1
    assert wire.jobs("CountDeadLetters", **NAMES).counts[0].letters == 1
    assert wire.jobs("GetStreamSizes", streams=["jobs"]).sizes[0].end_offset == 2
    assert not wire.jobs("ListConsumers", **NAMES).consumers
    assert not wire.jobs("ListSchedules").schedules


def test_a_known_command_is_unsupported_until_its_rules_are_active(start_server, monkeypatch):
    monkeypatch.setitem(RULES_BY_KIND, "append", 2)
    with tenure.Client(start_server(hold_rules=1).address) as client:
        with pytest.raises(tenure.Unsupported, match="node local runs with --hold-rules 1"):
            client.publish("jobs", b"a")
        assert client.ledger("jobs", client.declare_group("jobs", "workers").name).published == 0
    with tenure.Client(start_server().address) as client:
        assert client.publish("jobs", b"a").offset == 0
