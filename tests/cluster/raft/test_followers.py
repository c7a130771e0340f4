"""What a follower saves, since no client waits for it."""

from dataclasses import replace

import pytest

from tenure_cluster.raft import Timers
from tests.cluster.raft import group as group_module
from tests.cluster.raft.disk import SimulatedDisk
from tests.cluster.raft.group import SMALL, numbered
from tests.cluster.raft.machine import Tape, tape_type


def apply_stored(tape, index, term, command, _):
    return tape.apply(index, term, command)


@pytest.mark.parametrize(("size", "runs"), [(100, range(2, 5)), (SMALL.large_entry_bytes, [20])])
def test_a_follower_applies_small_entries_in_runs_and_large_ones_as_they_come(
    form, monkeypatch, size, runs
):
    monkeypatch.setattr(
        group_module, "tape_type", lambda disk: replace(tape_type(disk), apply_stored=apply_stored)
    )
    group, times, apply = form(), set(), Tape.apply

    def note(tape, *entry):
        if tape is group["b"].machine:
            times.add(round(group.clock.now, 3))
        return apply(tape, *entry)

    monkeypatch.setattr(Tape, "apply", note)
    group.run(1)
    for _ in range(20):
        group.write(bytes(size))
        group.run(0.003)
    caught_up_in_s = group.run_until(lambda: len(group["b"].machine.commands) == 20)
    assert caught_up_in_s < Timers().apply_rest_s + Timers().commit_notice_s
    assert len(times) in runs


def test_only_followers_drop_trimmed_segments_from_the_page_cache(form, monkeypatch):
    group, evicting = form(), set()
    monkeypatch.setattr(SimulatedDisk, "_evict", lambda disk, _: evicting.add(disk))
    group.write(*numbered(60))
    group.run(10)
    assert [member.disk in evicting for member in group.members.values()] == [False, True, True]
