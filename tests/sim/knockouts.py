"""Safeguards to take out, one at a time, to show that the simulation notices."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from tenure_broker import timers
from tenure_broker.commands import grant, job_ids, retention
from tenure_broker.log.aside import Aside
from tenure_broker.log.dedupe import Dedupe, NewIds
from tenure_broker.log.id_index import IdIndex
from tenure_broker.queue.group import Group
from tenure_broker.queue.span_index import GRANTABLE, WAITING, SpanIndex
from tenure_broker.sessions import Sessions
from tenure_broker.storage import migrations, snapshot
from tenure_broker.storage.payload_files import PayloadFiles
from tenure_broker.storage.store import Store
from tenure_cluster.node.peer_status import PeerStatus, PeerTable
from tenure_cluster.node.rules_gate import RulesGate
from tenure_cluster.shard.shard_leader import ShardLeader
from tenure_proto import batches
from tenure_proto._rules import FIRST, NEWEST
from tenure_proto.units import DAY_MS
from tenure_proto.v1.peer_pb2 import Report
from tests.cluster.raft.knockouts import KNOCKOUTS as RAFT
from tests.sim.plan import Plan, StepBack

Patch: TypeAlias = tuple[object, str, object]
"""The arguments of `MonkeyPatch.setattr`."""


class Knockout(NamedTuple):
    patches: list[Patch]
    caught_as: str
    """The check that must notice. A patch that merely crashes shows nothing."""
    matters_in: Callable[[Plan], bool] = lambda _: True
    """Seeds with other plans are not worth running."""


_write, _make_group, _trim = Sessions.write, Group.__init__, Aside.trim
_make_leader, _open_store = ShardLeader.__init__, Store._open
_merge = batches.merge
_open_files = PayloadFiles.__init__
_migrate, _messages = migrations.migrate, snapshot._messages


def _apply_repeats_again(sessions, session_id, write, apply):
    session = sessions._sessions.get(session_id)
    if session is not None and write.sequence <= session.sequence:
        return apply(write)
    return _write(sessions, session_id, write, apply)


def _ignore_order(group, *arguments):
    _make_group(group, *arguments)
    group.ordered = False


def _agree_by_majority(gate):
    peers = gate._peers
    allowed = sorted(peers[node].max_rules if peers.is_current(node) else FIRST for node in peers)
    return allowed[len(allowed) // 2]


def _is_current_at_any_age(peers, node):
    peer = peers[node]
    return peer.heard_at is not None and peer.connection is not None and not peer.report.leaving


def _lead_by_newest_rules(leader, *arguments):
    _make_leader(leader, *arguments)
    leader._cluster_rules = lambda: NEWEST


def _create_every_table(db, schema, old_version, new_version):
    _migrate(db, schema, old_version, new_version)
    for table in schema.tables:
        if old_version == 0 and table.since > new_version:
            db.execute(table.create_sql)


def _export_first_tables(db, tables, conversions):
    return _messages(db, [table for table in tables if table.since <= FIRST], conversions)


def _trim_long_delays(aside, oldest, dead, waiting, reservations):
    """Only the long ones: a job that fell due would merely crash the replica that delivers it."""
    if any(each.due_ms > oldest.time_ms + DAY_MS for each in reservations):
        waiting = reservations = []
    _trim(aside, oldest, dead, waiting, reservations)


def _open_without_linking(files, store, database):
    def link(*_):
        raise store.damaged("a payload file is missing")

    files._link = link
    _open_files(files, store, database)
    del files._link


def _skip_migration(context, *_):
    context.state.is_migrating = False


def is_new(plan):
    return not plan.old_nodes


def upgrades(plan):
    return bool(plan.old_nodes)


def has_fault(*kinds):
    return lambda plan: not set(kinds).isdisjoint(plan.faults)


def _isolates_one_of_three(plan):
    return is_new(plan) and len(plan.names) == 3 and "isolate" in plan.faults


def _rebuilds_in_upgrade(plan):
    return upgrades(plan) and has_fault("wipe", "truncate")(plan)


KNOCKOUTS = {
    "flush": Knockout([RAFT["flush"]], "diverged", has_fault("black_out")),
    "strip_held": Knockout([RAFT["strip_held"]], "forgot"),
    "verified_commit": Knockout([RAFT["verified_commit"]], "diverged", _isolates_one_of_three),
    "rejoin": Knockout([RAFT["rejoin"]], "diverged", has_fault("ambush")),
    "own_copy": Knockout([RAFT["own_copy"]], "unflushed", has_fault("slow_disk")),
    "hold_replies": Knockout([RAFT["hold_replies"]], "unflushed", has_fault("slow_disk")),
    "heartbeat_claims": Knockout([RAFT["heartbeat_claims"]], "unflushed", has_fault("slow_disk")),
    "unfinished_frame": Knockout([RAFT["unfinished_frame"]], "no progress with a minority down"),
    "session_dedupe": Knockout(
        [(Sessions, "write", _apply_repeats_again)], "repeated", has_fault("lose_replies")
    ),
    "id_dedupe": Knockout([(Dedupe, "check", lambda *_: (NewIds({}, {}), {}))], "repeated"),
    "id_levels": Knockout([(IdIndex, "_not_ruled_out", lambda *_: {})], "repeated", is_new),
    "key_order": Knockout(
        [(Group, "__init__", _ignore_order)], "out of turn", lambda plan: plan.group.ordered
    ),
    # The gate.
    "every_member": Knockout(
        [(RulesGate, "agreed", _agree_by_majority)], "proposed early", upgrades
    ),
    "unstated_rules": Knockout(
        [(PeerStatus, "max_rules", property(lambda peer: peer.report.max_rules or NEWEST))],
        "proposed early",
        lambda plan: upgrades(plan) and not plan.by_hold,
    ),
    "reported_hold": Knockout(
        [(RulesGate, "new_report", lambda _: Report(max_rules=NEWEST))],
        "proposed early",
        lambda plan: plan.by_hold,
    ),
    "report_expiry": Knockout(
        [(PeerTable, "is_current", _is_current_at_any_age)],
        "proposed early",
        lambda plan: plan.step_back is StepBack.POWER_CUT,
    ),
    "closed_connection": Knockout(
        [(PeerTable, "connection_closed", lambda *_: None)],
        "proposed early",
        lambda plan: plan.step_back is StepBack.KILL,
    ),
    # Shards and their databases.
    "shard_waits": Knockout(
        [(ShardLeader, "__init__", _lead_by_newest_rules)], "proposed early", upgrades
    ),
    "shard_follows": Knockout(
        [(ShardLeader, "_must_activate", lambda _: False)], "not activated", upgrades
    ),
    "first_version": Knockout(
        [(Store, "_open", lambda store, _: _open_store(store, NEWEST))],
        "stored early",
        _rebuilds_in_upgrade,
    ),
    "first_tables": Knockout(
        [(migrations, "migrate", _create_every_table)], "stored early", _rebuilds_in_upgrade
    ),
    "snapshot_version": Knockout(
        [
            (snapshot, "stored_version", lambda _: NEWEST),
            (snapshot, "_messages", _export_first_tables),
        ],
        "sent early",
        _rebuilds_in_upgrade,
    ),
    "merged_order": Knockout(
        [(batches, "merge", lambda parts: _merge(parts[::-1]))], "lost", is_new
    ),
    # Payload files.
    "link_again": Knockout(
        [(PayloadFiles, "__init__", _open_without_linking)],
        "no progress with a minority down",
        is_new,
    ),
    # Suspects and ages.
    "skip_suspects": Knockout([(grant, "may_skip_suspects", lambda _: False)], "held up"),
    "ready_times": Knockout([(SpanIndex, "keeps_ready_times", False)], "wrong age", is_new),
    # Retention.
    "old_retention": Knockout(
        [(retention, "_pinning_states", lambda _: GRANTABLE)],
        "kept aside under rules 1",
        upgrades,
    ),
    "new_retention": Knockout(
        [(retention, "_pinning_states", lambda _: WAITING)], "retention stuck", is_new
    ),
    # Keeping the ids of jobs reads their records, so it would stop the replicas first.
    "kept_aside": Knockout(
        [(Aside, "trim", _trim_long_delays), (job_ids, "keep_below", lambda *_: True)],
        "delayed job lost",
        is_new,
    ),
    "rescheduled_streams": Knockout(
        [(timers, "migrate_streams", _skip_migration)], "retention stuck", upgrades
    ),
}
