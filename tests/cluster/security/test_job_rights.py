"""Which right each call of the Jobs service, and each command that came with it, needs."""

import contextlib

import grpc
import pytest

from tenure_cluster.embedded import EmbeddedNode
from tenure_cluster.security import keyring, starter
from tenure_cluster.settings import Settings
from tenure_proto.v1.admin_pb2 import BackupRequest
from tenure_proto.v1.commands_pb2 import Command
from tests.cluster.wire import JOBS, RawLink, Wire, append, attempt, refusal

NAMES = {"stream": "jobs", "group": "workers"}
GROUP = {"stream": "jobs", "name": "workers"}
HOURLY = {"timing": {"cron": "@hourly"}}
TOKENS = {
    "publish": {"publish": ["jobs"]},
    "consume": {"consume": ["jobs"]},
    "admin": {"admin": ["jobs"]},
    "elsewhere": {"admin": ["next"]},
    "stage": {"consume": ["jobs"], "publish": ["next"]},
    "root": {"admin": ["*"]},
}
ADMINS = {"admin", "root"}
PUBLISHERS = {"publish", *ADMINS}
CONSUMERS = {"consume", "stage", *ADMINS}


@pytest.fixture(scope="module")
def wires(tmp_path_factory):
    """A connection with each token."""
    files = tmp_path_factory.mktemp("rights") / "files"
    list(starter.create(files, ["local"], []))
    path = files / "common/tokens.toml"
    tokens = {name: keyring.add_token(path, f"{name}-1", TOKENS[name]) for name in TOKENS}
    settings = Settings(
        data_dir=files.parent / "data",
        shards=1,
        tls_cert=files / "local/node.pem",
        tls_key=files / "local/node.key",
        tokens=path,
    )
    trust = grpc.ssl_channel_credentials((files / "common/ca.pem").read_bytes())
    with EmbeddedNode(settings, frozen=True) as node, contextlib.ExitStack() as opened:
        wires = {}
        for name, token in tokens.items():
            bearer = grpc.access_token_call_credentials(token)
            wire = Wire(node.address, credentials=grpc.composite_channel_credentials(trust, bearer))
            wires[name] = opened.enter_context(contextlib.closing(wire))
        wires["root"].declare_group("jobs", "workers")
        wires["root"].declare_group("next", "workers")
        yield wires


def allowed(wires, call):
    refusals = {name: attempt(call, wire) for name, wire in wires.items()}
    return {name for name, it in refusals.items() if not it or it.reason != "PERMISSION_DENIED"}


def allowed_on_links(wires, command):
    outcomes = {n: RawLink(wire, 0).write(1, command).outcomes[0] for n, wire in wires.items()}
    return {name for name, outcome in outcomes.items() if "lacks" not in outcome.refused.message}


CALLS = {
    "DeclareGroup": (GROUP, CONSUMERS),
    "UpdateGroup": (GROUP, ADMINS),
    "DeclareSchedule": ({"name": "hourly", "stream": "jobs", **HOURLY}, PUBLISHERS),
    "Publish": ({"stream": "jobs", "records": [{}]}, PUBLISHERS),
    "GetResult": (NAMES, CONSUMERS),
    "Cancel": ({"cancel": NAMES}, CONSUMERS),
    "Reschedule": ({"reschedule": NAMES}, CONSUMERS),
    "Seek": ({"seek": NAMES}, ADMINS),
    "Find": ({**NAMES, "id": "a"}, CONSUMERS),
    "Peek": ({**NAMES, "state": "READY"}, CONSUMERS),
    "SearchDeadLetters": (NAMES, CONSUMERS),
    "CountDeadLetters": (NAMES, CONSUMERS),
    "ListConsumers": (NAMES, CONSUMERS),
    "GetStreamSizes": ({"streams": ["jobs"]}, PUBLISHERS | CONSUMERS),
}


@pytest.mark.parametrize(
    "rpc", sorted(set(JOBS.methods_by_name) - {"Complete", "DeleteSchedule", "ListSchedules"})
)
def test_a_call_needs_its_right_on_the_stream_that_it_names(wires, rpc):
    fields, expected = CALLS[rpc]
    assert allowed(wires, lambda wire: wire.jobs(rpc, **fields)) == expected


def test_a_command_on_a_link_needs_the_same(wires):
    for kind, expected in {"cancel": CONSUMERS, "reschedule": CONSUMERS, "seek": ADMINS}.items():
        assert allowed_on_links(wires, Command(**{kind: NAMES})) == expected


def test_a_completion_needs_consume_and_a_hand_on_also_publish(wires):
    root = wires["root"]
    root.publish("jobs", b"")
    [job] = root.poll(**NAMES)
    publish = [{"stream": stream, "records": [{}]} for stream in ("next", "forbidden")]
    refused = refusal(wires["stage"].jobs, "Complete", token=job.token, publish=publish)
    assert "lacks publish on stream 'forbidden'" in refused.message
    assert (root.streams(), root.ledger(**NAMES).inflight) == (["jobs", "next"], 1)

    def complete(**fields):
        return lambda wire: wire.jobs("Complete", token=job.token, **fields)

    command = {"lease": job.token.partition(".")[0], "offsets": [job.record.offset]}
    hand_on = {"target": {"stream": "next"}, "batch": append("", b"").append.batch}
    handing_on = Command(
        complete={**command, "hand_ons": [{**hand_on, "offsets": command["offsets"]}]}
    )
    assert allowed(wires, complete(publish=publish[:1])) == {"stage", "root"}
    assert allowed_on_links(wires, handing_on) == {"stage", "root"}
    assert allowed(wires, complete(result=b"")) == CONSUMERS
    assert allowed_on_links(wires, Command(complete=command)) == CONSUMERS
    assert root.ledger("next", "workers").published == 1


def test_a_schedule_is_seen_and_changed_only_with_rights_on_its_stream(wires):
    def declare(wire, stream):
        wire.jobs("DeclareSchedule", name="guarded", stream=stream, **HOURLY)

    def after_declaring(change):
        return lambda wire: (declare(wires["root"], "jobs"), change(wire))

    def sees(wire):
        return "guarded" in [each.name for each in wire.jobs("ListSchedules").schedules]

    declare(wires["root"], "jobs")
    assert {name for name, wire in wires.items() if sees(wire)} == PUBLISHERS | CONSUMERS
    assert allowed(wires, after_declaring(lambda wire: declare(wire, "next"))) == {"root"}
    delete = after_declaring(lambda wire: wire.jobs("DeleteSchedule", name="guarded"))
    assert allowed(wires, delete) == PUBLISHERS


@pytest.mark.parametrize("rpc", ["PrepareBackup", "BeginBackup"])
def test_to_hold_the_hand_ons_for_a_backup_takes_admin_on_everything(wires, rpc):
    assert allowed(wires, lambda wire: getattr(wire.admin, rpc)(BackupRequest())) == {"root"}
