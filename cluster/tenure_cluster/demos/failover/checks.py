"""The failover demo's checks. Each is a pure function of what was observed."""

from collections import Counter
from collections.abc import Collection, Sequence

import tenure
from tenure_cluster.demos.failover.report import Check
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.refusal_pb2 import Refusal


def redirected(refusal: RefusedError | None, leader: str) -> Check:
    claim = "the follower points to the leader"
    if refusal is None:
        return Check(claim, holds=False, seen="it sent no refusal")
    named = refusal.metadata.get("leader", "nobody")
    holds = refusal.reason == Refusal.NOT_LEADER and named == leader
    return Check(claim, holds, f"{Refusal.Reason.Name(refusal.reason)}, naming {named}")


def killed_mid_stream(before: int, after: int) -> Check:
    seen = f"{before:,} jobs confirmed before it, {after:,} after"
    return Check("the kill came mid-stream", before > 0 and after > 0, seen)


def lease_survived(refusal: tenure.LeaseLost | None) -> Check:
    seen = "completed with the old leader's token" if refusal is None else str(refusal)
    return Check("the held lease settles at the new leader", refusal is None, seen)


def handed_on_once(sent: str, arrived: Sequence[str], from_shard: int, to_shard: int) -> Check:
    seen = f"{len(arrived)} arrived on shard {to_shard}, from shard {from_shard}"
    return Check("the record that it hands on is stored exactly once", [*arrived] == [sent], seen)


def completed_once(
    confirmed: Collection[str], received: Counter[str], completed: Counter[str]
) -> Check:
    lost = sum(job not in completed for job in confirmed)
    repeated = sum(times > 1 for times in received.values())
    unexpected = sum(job not in confirmed for job in received)
    seen = f"{len(confirmed):,} confirmed, {lost:,} lost, {repeated:,} run twice"
    if unexpected:
        seen += f", {unexpected:,} run that should not have been"
    holds = len(confirmed) > 0 and lost == repeated == unexpected == 0
    return Check("every confirmed job completed exactly once", holds, seen)


def dead_letter_survived(
    before: Sequence[tenure.DeadLetter], after: Sequence[tenure.DeadLetter]
) -> Check:
    seen = "; ".join(f'offset {letter.offset}, "{letter.reason}"' for letter in after)
    holds = len(before) == 1 and after == before
    return Check("the dead letter is still there", holds, seen or "there is none")


def ledger_balances(ledger: tenure.Ledger, confirmed: int) -> Check:
    """Besides the producer's jobs there are two: the one that was held, and the dead one."""
    holds = (ledger.published, ledger.completed, ledger.dead) == (confirmed + 2, confirmed + 1, 1)
    seen = (
        f"{ledger.published:,} published ({confirmed:,} and the first two), "
        f"{ledger.completed:,} completed, {ledger.dead:,} dead"
    )
    return Check("the ledger balances", holds, seen)


def caught_up(name: str, was_at: int, now_at: int, target: int) -> Check:
    seen = f"it has applied entry {now_at:,}"
    return Check(f"node {name} catches up", was_at < target <= now_at, seen)
