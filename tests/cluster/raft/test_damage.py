"""Damaged files: finding them, setting them aside, and stopping where there is no other copy."""

import errno
import itertools
import shutil
from dataclasses import replace

import pytest

from tenure_cluster.raft import ReplicaStoppedError, accept_loss
from tenure_cluster.raft.storage.segment import FIRST_FRAME_AT
from tenure_proto.formats import DamagedError, UnknownFormatError
from tests.cluster.raft.disk import PowerCut, flip_bit
from tests.cluster.raft.group import SMALL, numbered
from tests.cluster.raft.knockouts import fails_without
from tests.cluster.raft.script import append, tell

UNSAVED = replace(SMALL, save_bytes=2**30)
WRITTEN = numbered(30)


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    return path


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-1])
    return path


def flip(path, offset):
    flip_bit(path, offset)
    return path


DAMAGE = {
    "a bit of an entry": lambda member: member.corrupt(WRITTEN[-2]),
    "a bit of a header": lambda member: flip(member.segments[-1], 9),
    "a bit of a frame": lambda member: flip(member.segments[0], FIRST_FRAME_AT + 20),
    "a bit of the database": lambda member: flip(member.database, 7),
    "a short segment": lambda member: cut_short(member.segments[-1]),
    "no middle segment": lambda member: remove(member.segments[1]),
    "no last segment": lambda member: remove(member.segments[-1]),
    "no first segment": lambda member: remove(member.segments[0]).parent,
    "no journal": lambda member: remove(member.segments[0].parent),
    "no database": lambda member: remove(member.database),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_member_sets_its_files_aside_and_rebuilds(form, damage):
    group = form(bounds=UNSAVED)
    group.write(*WRITTEN)
    group.kill("abc")
    DAMAGE[damage](group.members["a"])
    group.start()
    assert group.members["a"].set_aside == ["damaged-1"]
    assert group.converge() == WRITTEN
    assert group.leader != "a"


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_lone_member_stops_and_names_the_file(form, damage):
    group = form("a", bounds=UNSAVED)
    group.write(*WRITTEN)
    group.kill("a")
    path = DAMAGE[damage](group.members["a"])
    for _ in range(2):
        with pytest.raises(ReplicaStoppedError, match="accept-loss") as stopped:
            group.start()
        assert str(path) in str(stopped.value) and "\n" not in str(stopped.value)
    accept_loss(group.members["a"].directory)
    group.start()
    group.write(b"x")
    assert group["a"].machine.commands == [b"x"]


def test_a_lone_member_that_gives_up_its_journal_keeps_its_database(form):
    group = form("a")
    group.write(*WRITTEN)
    group.stop("a")
    a = group.members["a"]
    cut_short(a.segments[-1])
    accept_loss(a.directory)
    group.start()
    group.write(b"x")
    assert group.converge() == [*WRITTEN, b"x"]
    assert a.set_aside == ["damaged-1"]
    assert group["a"].last_set_aside.moved_to == a.directory / "damaged-1"


def test_a_lone_member_gives_up_a_database_that_was_found_damaged_while_running(form):
    group = form("a")
    group.write(b"x")
    group.run(6)
    with pytest.raises(ReplicaStoppedError, match=r"shard 0 stopped: state\.db has a bad row"):
        group["a"].report_damage(DamagedError("state.db has a bad row"))
    group.stop("a")
    accept_loss(group.members["a"].directory)
    group.start()
    assert group["a"].is_leader and group["a"].machine.commands == []


def test_accepting_a_loss_does_not_cover_a_later_one(form):
    group = form("a")
    group.stop("a")
    a = group.members["a"]
    accept_loss(a.directory)
    group.start()
    group.stop("a")
    remove(a.database)
    with pytest.raises(ReplicaStoppedError):
        group.start()


def test_a_loss_can_be_accepted_only_where_a_replica_has_run(tmp_path):
    with pytest.raises(FileNotFoundError):
        accept_loss(tmp_path)


def test_the_database_makes_up_for_a_dropped_frame_that_it_had_applied(form):
    group = form("a")
    group.write(b"applied")
    group.run(6)
    group.kill("a")
    group.members["a"].corrupt(b"applied")
    group.start()
    assert group.converge() == [b"applied"]


def test_after_a_clean_stop_a_bad_last_entry_is_damage(form):
    group = form("a")
    group.write(b"the last")
    group.stop("a")
    group.members["a"].corrupt(b"the last")
    with pytest.raises(ReplicaStoppedError, match="fails its checksum"):
        group.start()


@fails_without("boot_flush")
def test_what_a_killed_process_left_unflushed_is_flushed_before_it_is_acknowledged(form):
    group = form()
    group["b"].receive("a", append(1, (1, 1), [(1, b"x")]))
    group.members["b"].disk.fuse = 1
    with pytest.raises(PowerCut):
        group["b"].flush()
    group.kill("b")
    group.start("b")
    assert group["b"].last_index == 2
    group.cut_power("b")
    group.start("b")
    assert group["b"].last_index == 2


@fails_without("reconcile")
def test_a_database_behind_the_journals_start_is_damaged(form):
    group = form()
    b = group.members["b"]
    old = b.database.read_bytes()
    group.write(*numbered(60))
    group.kill("b")
    b.database.write_bytes(old)
    group.start("b")
    assert b.set_aside == ["damaged-1"]
    assert group.converge() == numbered(60)


@fails_without("reconcile")
def test_a_journal_behind_the_database_is_damaged(form):
    group = form()
    b = group.members["b"]
    old = b.segments[0].read_bytes()
    group.write(b"x")
    group.converge()
    group.stop("b")
    b.segments[0].write_bytes(old)
    group.start("b")
    assert b.set_aside == ["damaged-1"]


@fails_without("reconcile")
def test_a_database_of_another_history_stops_the_replica(form):
    group, other = form("a"), form("a")
    group.write(b"in term 1")
    other.stop("a")
    other.start()
    other.converge()
    group.stop("a")
    other.stop("a")
    shutil.copy(other.members["a"].database, group.members["a"].database)
    with pytest.raises(ReplicaStoppedError, match="disagree about the term of committed entry 2"):
        group.start()


@fails_without("committed_terms")
def test_a_term_mismatch_at_a_committed_index_stops_the_replica(form):
    b = form()["b"]
    with pytest.raises(ReplicaStoppedError, match=r"committed entry 1 has term 1 in .*journal"):
        tell(b, "c", append(2, (0, 0), [(2, b"another history")]))


def test_a_failed_flush_stops_the_replica_for_good(form):
    group = form()
    b, member = group["b"], group.members["b"]
    member.disk.flushes_fail = True
    with pytest.raises(ReplicaStoppedError, match="flush failed") as stopped:
        tell(b, "a", append(1, (1, 1), [(1, b"x")]))
    assert str(member.segments[-1]) in str(stopped.value)
    member.disk.flushes_fail = False
    for call in (b.flush, b.take_messages, b.tick, b.apply, b.next_tick, b.take_job):
        with pytest.raises(ReplicaStoppedError):
            call()


def test_a_failed_save_stops_the_replica_and_trims_nothing(form):
    group = form("a")
    a, member = group["a"], group.members["a"]
    for command in WRITTEN:
        a.propose(command)
        a.flush()
    list(a.apply())
    segments = member.segments
    assert a.take_job()
    with pytest.raises(ReplicaStoppedError, match="No space") as stopped:
        a.job_done(OSError(errno.ENOSPC, "No space left on device"))
    assert str(member.directory) in str(stopped.value)
    assert member.segments == segments


def test_an_entry_of_a_newer_version_stops_the_replica_and_spares_its_files(form):
    group = form()
    group["b"].machine.fault = UnknownFormatError("entry 2 has rules of version 9")
    with pytest.raises(ReplicaStoppedError, match="version 9"):
        group.write(b"x", b"y", b"z")
    assert group.members["b"].set_aside == []


@pytest.mark.parametrize("name", "ab")
def test_damage_found_by_apply_is_repaired_while_running(form, name):
    group = form()
    group[name].machine.fault = DamagedError("state.db has a bad row")
    group.propose("a", b"x")
    group.run(0.1)
    assert group.members[name].set_aside == ["damaged-1"]
    assert group.converge() == [b"x"]


def test_a_leader_does_not_replicate_a_damaged_entry(form):
    group = form(bounds=UNSAVED)
    group.kill("c")
    group.write(*WRITTEN)
    group.members["a"].corrupt(WRITTEN[0])
    group.start("c")
    assert group.converge() == WRITTEN
    assert group.members["a"].set_aside == ["damaged-1"]


def test_only_the_latest_damaged_files_are_kept(form):
    group = form()
    group.write(*WRITTEN)
    for _ in range(4):
        group["b"].report_damage(DamagedError("state.db has a bad row"))
        assert (group["b"].machine.commands, group["b"].term) == ([], 1)
        assert group.converge() == WRITTEN
    assert group.members["b"].set_aside == ["damaged-3", "damaged-4"]


def test_a_power_cut_at_any_point_of_a_rebuild_is_safe(form):
    for fuse in itertools.count():
        group = form(seed=fuse)
        group.write(b"x")
        group.members["b"].disk.fuse = fuse
        try:
            group["b"].report_damage(DamagedError("state.db has a bad row"))
            group["b"].take_job()()
            break
        except PowerCut:
            group.cut_power("b", tear=True)
        group.start("b")
        assert group.converge() == [b"x"]
    assert fuse > 15
