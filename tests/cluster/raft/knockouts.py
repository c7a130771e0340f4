"""Ways to take one safeguard out, which show that a test or a checker can fail."""

from collections.abc import Callable
from dataclasses import replace

import pytest

from tenure_cluster.raft import ReplicaStoppedError, adapter, rejoin
from tenure_cluster.raft import leader as leader_module
from tenure_cluster.raft.adapter import Engine
from tenure_cluster.raft.applier import Applier
from tenure_cluster.raft.configuration import next_step
from tenure_cluster.raft.consensus import Consensus
from tenure_cluster.raft.election import Election
from tenure_cluster.raft.follower import Follower
from tenure_cluster.raft.leader import Leader
from tenure_cluster.raft.membership import Membership
from tenure_cluster.raft.messages import SendQueue
from tenure_cluster.raft.progress import Progress
from tenure_cluster.raft.rejoin import Rejoin
from tenure_cluster.raft.replication import Replication
from tenure_cluster.raft.storage.directory import ReplicaDirectory
from tenure_cluster.raft.storage.journal import Journal
from tenure_cluster.raft.storage.segment import Segment
from tenure_cluster.raft.storage.segments import Segments

_advance, _accept_term = Progress.advance, Consensus._accept_term
_durable_commit_index = Engine._durable_commit_index
_library_settings, _replay = Engine._library_settings, Segments.replay
_keeps_up = Progress.keeps_up
_track_members, _truncate = Replication.track_members, Journal.truncate


def _rewind_on_success(progress, held_index):
    _advance(progress, held_index)
    progress.next_index = held_index + 1


def _take_any_term(consensus, *arguments):
    _accept_term(consensus, *arguments)
    return True


def _queue_in_library(leader, command):
    leader._engine._core._applyCommand(command, None)
    return leader._journal.last.index + 1


def _release_unflushed(send_queue):
    send_queue.ready.extend((peer, message) for _, peer, message in send_queue._held)
    send_queue._held.clear()


def _tick_unchecked(engine):
    engine._call(engine._core.doTick, 0)


def _replay_without_flush(segments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Segment, "flush", lambda _: None)
        yield from _replay(segments)


def _commit_any_term(engine):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine._journal, "holds", lambda _: True)
        return _durable_commit_index(engine)


def _has_any_blank_sector(segment, offset):
    return segment._has_blank_sector(offset, segment.frame(offset).end - offset)


def _claim_unflushed_entries(follower, leader, round):
    follower._reply(leader, True, round)
    if follower._send_queue._held:
        _, peer, message = follower._send_queue._held.pop()
        follower._send_queue.send_early(peer, message)


def _may_lead_while_installing(election):
    return election._rejoin.may_vote_for(election._journal.last)


def _count_learners(replication):
    _track_members(replication)
    configuration = replication._membership.configuration
    replication._engine.configure(
        replace(configuration, voters=configuration.members, learners=frozenset())
    )
    replication.voters = list(replication.followers.values())
    for follower in replication.voters:
        follower.counts_from = 0


def _keep_truncated_configurations(journal, index):
    configurations = list(journal.configurations)
    _truncate(journal, index)
    journal.configurations = configurations


def _skip_announcement(now, *arguments):
    step = next_step(now, *arguments)
    if step is None or not step.changing:
        return step
    return next_step(replace(step, version=now.version), *arguments)


def _send_in_any_term(send_queue, peer, message):
    send_queue.ready.append((peer, message))


def _keeps_up_while_rejoining(progress, *arguments):
    return _keeps_up(replace(progress, is_rejoining=False), *arguments)


def _present_voters(rejoin):
    return [each.voters for each in rejoin._configurations()]


def _with_setting(name, value):
    def settings(engine, options):
        conf = _library_settings(engine, options)
        setattr(conf, name, value)
        return conf

    return Engine, "_library_settings", settings


KNOCKOUTS = {
    "strip_held": (Follower, "_strip_held", lambda _, entries: entries),
    "track_sent": (Progress, "advance", _rewind_on_success),
    "reply_term": (Consensus, "_accept_term", _take_any_term),
    "one_vote": (Election, "on_vote", lambda election, peer: election._engine.count_vote(peer)),
    "flush": (Segment, "flush", lambda _: None),
    "hold_replies": (SendQueue, "release", _release_unflushed),
    "own_copy": (Engine, "tick", _tick_unchecked),
    "verified_commit": (Follower, "_safe_commit_index", lambda _, index: index),
    "pre_vote": (Election, "_campaign_if_granted", Election._campaign),
    "step_down": _with_setting("leaderFallbackTimeout", 30),
    "read_round": (Leader, "read_ready", lambda leader, _: not leader._applier._read_ahead),
    "no_queue": (Leader, "propose", _queue_in_library),
    "covered_snapshot": (Follower, "_covers_snapshot", lambda *_: False),
    "own_apply": (
        adapter._Core,
        "_SyncObj__applyLogEntries",
        adapter.SyncObj._SyncObj__applyLogEntries,
    ),
    "whole_entries": _with_setting("appendEntriesBatchSizeBytes", 2**16),
    "rejoin": (Rejoin, "may_vote_for", lambda *_: True),
    "forfeit_vote": (Engine, "forfeit_vote", lambda _: None),
    "fixed_members": _with_setting("dynamicMembershipChange", True),
    "intact_majority": (Rejoin, "_may_join", lambda _: True),
    "new_group": (Rejoin, "_is_new_group", lambda _: True),
    "torn_tail": (Segment, "is_torn", lambda *_: False),
    "boot_flush": (Segments, "replay", _replay_without_flush),
    "own_term": (Engine, "_durable_commit_index", _commit_any_term),
    "evict": (Segment, "evict", lambda _: None),
    "unfinished_frame": (Segment, "is_unfinished", lambda *_: False),
    "filled_sectors": (Segment, "is_unfinished", _has_any_blank_sector),
    "heartbeat_claims": (Follower, "_answer_heartbeat", _claim_unflushed_entries),
    "save_waits": (Applier, "next_save", property(lambda applier: applier.save_at)),
    "install_first": (Election, "_may_lead", _may_lead_while_installing),
    "reconcile": (ReplicaDirectory, "_match_database", lambda *_: None),
    "committed_terms": (Follower, "_check_committed", lambda *_: None),
    "hold_back": (Replication, "hold_bytes", lambda *_: 0),
    "hold_for_snapshot": (Progress, "snapshot_bytes", 0),
    # Changes of members.
    "one_change": (Leader, "_has_committed_configuration", lambda _: True),
    "commit_first": (Leader, "_has_committed_own_entry", lambda _: True),
    "announce": (leader_module, "next_step", _skip_announcement),
    "announcement_held": (Leader, "_is_held_widely", lambda *_: True),
    "sound_is_intact": (Progress, "keeps_up", _keeps_up_while_rejoining),
    "one_electorate": (Election, "on_configuration", lambda _: None),
    "only_voters_count": (Replication, "track_members", _count_learners),
    "only_voters_campaign": (Membership, "is_voter", True),
    "promotion_held": (Progress, "counted", lambda _, index: index),
    "undo_configuration": (Journal, "truncate", _keep_truncated_configurations),
    "ignore_removed": (Consensus, "_was_removed", lambda *_: False),
    "durable_term": (SendQueue, "send_early", _send_in_any_term),
    # The survey, among changes of members.
    "told_configuration": (Membership, "tell", lambda *_: None),
    "survey_pending": (Rejoin, "_configurations", lambda rejoin: [rejoin._committed()]),
    "survey_announced": (Rejoin, "_voter_sets", _present_voters),
    "survey_strangers": (Rejoin, "on_other_message", lambda *_: None),
    "survey_again": (Rejoin, "_is_outdated", lambda _: False),
    "voters_set_floor": (rejoin, "_is_voter", lambda *_: True),
    "vouch_for_learners": (Leader, "_is_learner", lambda *_: True),
}
"""Each is the arguments of `MonkeyPatch.setattr`. The simulation uses some of them too."""


def fails_without(name: str, match: str | None = None) -> Callable:
    """Run a test of `form` twice: it must pass as things are, and fail without the safeguard.

    `match` is a pattern for the failure's message.
    """

    def decorate(scenario: Callable) -> Callable:
        @pytest.mark.parametrize("removed", [False, True], ids=["whole", f"without_{name}"])
        def test(form, monkeypatch, removed):
            if not removed:
                scenario(form)
                return
            monkeypatch.setattr(*KNOCKOUTS[name])
            failures = (AssertionError, ReplicaStoppedError, pytest.fail.Exception)
            with pytest.raises(failures, match=match) as failure:
                scenario(form)
            assert "Timeout" not in str(failure.value), "it hung instead"

        return test

    return decorate
