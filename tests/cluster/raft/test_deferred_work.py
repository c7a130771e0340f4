"""What a replica puts off: the check of a large machine, and a follower's applying."""

import errno
from dataclasses import replace
from functools import partial

import pytest

from tenure_cluster.raft import ReplicaStoppedError, Timers
from tenure_proto.formats import DamagedError
from tests.cluster.raft import group as group_module
from tests.cluster.raft.disk import SimulatedDisk
from tests.cluster.raft.group import SMALL, numbered
from tests.cluster.raft.machine import Tape, tape_type

CHECK_S = 20


@pytest.fixture
def with_type(monkeypatch):
    """Change the type of the machines that are opened from now on."""

    def change(**fields):
        monkeypatch.setattr(
            group_module, "tape_type", lambda disk: replace(tape_type(disk), **fields)
        )

    return change


@pytest.fixture
def checking(form, with_type):
    """A group whose member b has just restarted, and takes `CHECK_S` to check its machine."""
    group = form()
    group.write(*numbered(3))
    group.stop("b")
    group.found, checks = None, []

    def check():
        if group.found:
            raise group.found

    checks.append(check)
    with_type(deferred_check=lambda _: checks.pop() if checks else None)
    group.members["b"].job_s = CHECK_S
    group.start("b")
    group.run(1)
    group.members["b"].job_s = 0
    return group


def test_a_member_helps_to_commit_and_applies_while_it_checks_but_saves_nothing(checking):
    saved = checking.members["b"].database.read_bytes()
    checking.kill("c")
    checking.write(*numbered(60, start=3))
    checking.run(CHECK_S / 2)
    assert checking["b"].machine.commands == numbered(63)
    assert checking.members["b"].database.read_bytes() == saved
    checking.run(CHECK_S)
    assert checking.members["b"].database.read_bytes() != saved


def test_a_member_does_not_lead_until_its_check_has_passed(checking):
    checking.kill("c")
    checking.write(b"only a and b have this")
    checking.kill("a")
    checking.start("c")
    assert checking.elect() == "b"
    assert checking.clock.now > CHECK_S
    assert not checking["b"].is_checking


def test_a_member_whose_check_finds_damage_rebuilds(checking):
    checking.found = DamagedError("a page hides a row")
    checking.run(CHECK_S)
    assert checking.members["b"].set_aside == ["damaged-1"]
    assert checking.converge() == numbered(3)


def test_a_member_that_stops_during_its_check_saves_only_if_that_passes(checking):
    saved = checking.members["b"].database.read_bytes()
    checking.write(b"more")
    checking.run(1)
    checking.found = DamagedError("a page hides a row")
    with pytest.raises(ReplicaStoppedError, match="hides a row"):
        checking.stop("b")
    assert checking.members["b"].database.read_bytes() == saved


def test_a_machine_from_a_snapshot_is_checked_too(form, with_type):
    group, checked = form(), []
    group.kill("b")
    group.run(31)  # So long that the leader keeps no entries for it.
    group.write(*numbered(40))
    with_type(deferred_check=lambda tape: partial(checked.append, len(tape.commands)))
    group.start("b")
    assert group.converge() == numbered(40)
    group.run(1)
    assert checked[0] == 0 < checked[-1]
    assert not group["b"].is_checking


def test_a_failure_during_the_check_is_put_down_to_damage_if_there_is_any(checking):
    checking.found = DamagedError("a page hides a row")
    checking["b"].machine.fault = KeyError("the hidden row")
    checking.write(b"more")
    assert checking.converge() == [*numbered(3), b"more"]
    assert checking.members["b"].set_aside == ["damaged-1"]


@pytest.mark.parametrize("fault", [KeyError("a bug"), OSError(errno.ENOSPC, "full")])
def test_any_other_failure_during_the_check_stops_the_member(checking, fault):
    checking["b"].machine.fault = fault
    with pytest.raises(ReplicaStoppedError, match=r"a bug|full"):
        checking.write(b"more")
        checking.run(1)


def apply_stored(tape, index, term, command, _):
    return tape.apply(index, term, command)


@pytest.mark.parametrize(("size", "runs"), [(100, range(2, 5)), (SMALL.large_entry_bytes, [20])])
def test_a_follower_applies_small_entries_in_runs_and_large_ones_as_they_come(
    form, with_type, monkeypatch, size, runs
):
    with_type(apply_stored=apply_stored)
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
