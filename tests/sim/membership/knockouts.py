"""Safeguards of changes of members to take out, one at a time."""

from dataclasses import replace

from tenure_cluster.catalog import moves
from tenure_cluster.node.holdings import Holdings
from tenure_cluster.node.replica_host import Hosts, ReplicaHost
from tenure_cluster.raft import configuration, leader
from tests.cluster.raft.knockouts import KNOCKOUTS as RAFT
from tests.sim.knockouts import Knockout, has_fault

_make_hosts, _next_job = Hosts.__init__, Holdings._next_job
_store_job = Holdings._store_job
_next_change = configuration._next_change


def _change_all_voters(now, goal, *arguments):
    step = configuration.next_step(now, goal, *arguments)
    if step is None or step.voters == now.voters:
        return step
    return replace(step, voters=now.voters | goal.voters, learners=step.learners - goal.voters)


def _remove_first(now, goal, leader, sound):
    leaving = now.voters - goal.voters - {leader}
    return min(leaving) if leaving else _next_change(now, goal, leader, sound)


def _remove_while_unsound(now, goal, leader, sound):
    leaving = now.voters - goal.voters - {leader}
    if leaving and goal.voters <= now.voters:
        return min(leaving)
    return _next_change(now, goal, leader, sound)


def _know_catalog_at_once(hosts, catalog):
    _make_hosts(hosts, catalog)
    hosts.knows_catalog = True


def _act_and_then_store(holdings):
    if holdings._view.current.version > holdings._stored.version:
        holdings._stored, holdings.must_store = holdings._view.current, True
    job = _next_job(holdings)
    if job is None and vars(holdings).pop("must_store", False):
        holdings.has_work = True
        return _store_job(holdings)
    return job


def _leads_by_rules_2(host):
    return host.leader is not None and host.replica.machine.rules >= 2


def _wipes(plan):
    return "wipe" in plan.faults or "wipe_in_the_dark" in plan.faults


def _wipes_sole_founder(plan):
    """A cluster that began as one node has that start with `--join` after a wipe."""
    return plan.replicas == 1 < len(plan.names) and "wipe_in_the_dark" in plan.faults


_LOCK_STEP = (ReplicaHost, "_may_reconfigure", _leads_by_rules_2)

KNOCKOUTS = {
    # Raft.
    "one_change": Knockout([RAFT["one_change"], _LOCK_STEP], "two changes at once"),
    "one_voter": Knockout([(leader, "next_step", _change_all_voters)], "two changes at once"),
    "commit_first": Knockout([RAFT["commit_first"]], "no commit in its term"),
    "only_voters_count": Knockout([RAFT["only_voters_count"]], "unflushed"),
    "undo_configuration": Knockout(
        [RAFT["undo_configuration"]], "wrong configuration", has_fault("ambush_change")
    ),
    "announcement_held": Knockout([RAFT["announcement_held"]], "promoted early"),
    "promote_first": Knockout([(configuration, "_next_change", _remove_first)], "fewer copies"),
    "others_are_sound": Knockout(
        [(configuration, "_next_change", _remove_while_unsound)], "fewer sound copies"
    ),
    # The survey.
    "told_configuration": Knockout([RAFT["told_configuration"]], "rejoined blind", _wipes),
    "vouch_for_learners": Knockout([RAFT["vouch_for_learners"]], "rejoined blind", _wipes),
    # The node.
    "lock_step": Knockout([_LOCK_STEP], "ahead of the record"),
    "few_moves": Knockout([(moves, "MAX_MOVES", 3)], "too many moves"),
    "know_catalog": Knockout(
        [(Hosts, "__init__", _know_catalog_at_once)],
        "founded twice",
        _wipes_sole_founder,
    ),
    "store_first": Knockout([(Holdings, "_next_job", _act_and_then_store)], "acted before storing"),
}
