import itertools
from dataclasses import replace

import pytest

from tenure_cluster.raft import is_bulk
from tenure_proto.formats import DamagedError
from tests.cluster.raft.disk import PowerCut
from tests.cluster.raft.group import SMALL, numbered
from tests.cluster.raft.knockouts import fails_without
from tests.cluster.raft.machine import CHUNK_BYTES
from tests.cluster.raft.script import block, record

WRITTEN = numbered(40)


def leave_behind(form, **options):
    """`c` is down, and needs entries that `a` has trimmed."""
    group = form(**options)
    group.kill("c")
    group.run(31)
    group.write(*WRITTEN)
    return group


def test_the_journal_stays_short(form):
    group = form()
    group.write(*numbered(300))
    assert all(len(member.segments) <= 3 for member in group.running)
    group.cut_power("abc")
    group.start()
    assert group.converge() == numbered(300)


def test_every_member_keeps_entries_for_an_absent_one_up_to_a_bound(form):
    group = form(bounds=replace(SMALL, hold_bytes=16384, catch_up_hold_bytes=16384))
    group.kill("c")
    group.write(*WRITTEN)
    chunks = record(group, "snapshot_chunk")
    group.kill("a")
    group.start("c")
    assert (group.converge(), chunks) == (WRITTEN, [])
    group.write(*numbered(200, start=40))
    assert len(group.members["b"].segments) <= 16384 // SMALL.segment_bytes + 2
    group.start("a")
    assert group.converge() == numbered(240)
    assert chunks
    group.run(11)
    assert len(group.members["b"].segments) <= 2


@pytest.mark.parametrize("wiped", [False, True])
def test_a_member_catches_up_from_a_snapshot(form, wiped):
    group = leave_behind(form)
    if wiped:
        group.wipe("c")
    chunks = record(group, "snapshot_chunk")
    group.start("c")
    assert group.converge() == WRITTEN
    assert len(chunks) > 10 and all(is_bulk(packet.message) for packet in chunks)
    group.kill("a")
    group.write(b"x")
    assert group.converge() == [*WRITTEN, b"x"]


def test_only_a_window_of_chunks_is_in_flight(form):
    group = leave_behind(form)
    block(group, "snapshot_reply")
    chunks = record(group, "snapshot_chunk")
    group.start("c")
    group.run(5)
    sequences = {packet.message.snapshot_chunk.sequence for packet in chunks}
    assert len(sequences) == SMALL.snapshot_in_flight_bytes // CHUNK_BYTES
    assert len(chunks) < 30


def test_a_snapshot_crosses_a_link_that_loses_repeats_and_reorders(form):
    group = leave_behind(form)
    group.network.loss, group.network.repeats, group.network.jitter_s = 0.1, 0.2, 0.01
    group.start("c")
    assert group.converge() == WRITTEN


def test_a_corrupt_chunk_is_never_installed(form):
    group = leave_behind(form)
    spoiled = []

    def spoil(packet):
        chunk = packet.message.snapshot_chunk
        if chunk.sequence == 3 and not spoiled:
            chunk.data = chunk.data[::-1]
            spoiled.append(chunk)
        return True

    group.network.admits = spoil
    replies = record(group, "snapshot_reply")
    group.start("c")
    assert group.converge() == WRITTEN
    assert any(packet.message.snapshot_reply.failed for packet in replies)


def test_a_follower_that_restarts_midway_is_soon_sent_the_snapshot_again(form):
    group = leave_behind(form)
    chunks = record(group, "snapshot_chunk")
    group.start("c")
    group.run_until(lambda: len(chunks) > 10)
    group.kill("c")
    group.start("c")
    assert group.run_until(lambda: group["c"].machine.commands == WRITTEN) < 2


@fails_without("hold_back")
def test_a_slow_snapshot_under_load_is_sent_once(form):
    group = leave_behind(form)
    chunks = record(group, "snapshot_chunk")
    group.start("c")
    group.run_until(lambda: chunks)
    group.members["c"].paused = True
    group.write(*numbered(80, start=40))
    group.members["c"].paused = False
    assert group.converge() == numbered(120)
    assert len({packet.message.snapshot_chunk.transfer for packet in chunks}) == 1


@fails_without("hold_for_snapshot")
def test_a_snapshot_ends_though_more_than_the_usual_hold_is_written_meanwhile(form):
    """The learner is sent 8 KiB a second, while the log grows by less than half of that."""
    bounds = replace(SMALL, catch_up_hold_bytes=8192, move_bytes_per_s=8192)
    group = form(spares="d", bounds=bounds)
    group.write(*numbered(600))
    chunks = record(group, "snapshot_chunk")
    group.start("d")
    group.aim("abc", learners="d")
    for written in range(600, 800):
        group.write(*numbered(1, start=written))
        group.run(0.1)
    assert len({packet.message.snapshot_chunk.transfer for packet in chunks}) == 1
    assert len(group["d"].machine.commands) > 790


def test_a_leader_that_cannot_export_rebuilds_itself(form):
    group = leave_behind(form)
    group["a"].machine.fault = DamagedError("state.db has a bad row")
    group.start("c")
    assert group.converge() == WRITTEN
    assert (group.members["a"].directory / "damaged-1").is_dir()


def test_a_snapshot_waits_for_the_flush_of_a_save(form):
    group = leave_behind(form)
    group.start("c")
    c = group["c"]
    c._raft.applier.save_at = 0
    job = c.take_job()
    group.run(3)
    assert c.last_index == 1
    job()
    c.job_done(None)
    assert group.converge() == WRITTEN


def test_a_chunk_that_waits_to_be_written_calls_for_a_step(form):
    group = leave_behind(form)
    chunks = record(group, "snapshot_chunk")
    group.start("c")
    group.run_until(lambda: chunks)
    group["c"].receive("a", chunks[0].message)
    assert group["c"].next_tick() <= group.clock.now
    assert group["c"].take_job()
    assert group["c"].next_tick() > group.clock.now


def test_an_abandoned_snapshot_leaves_no_file(form):
    group = leave_behind(form)
    block(group, "snapshot_reply")
    group.start("c")
    files = group["c"]._files
    group.run_until(lambda: files.has_import)
    group.isolate("c")
    group.run_until(lambda: not files.has_import, within_s=35)


def restart(group, name):
    """The power goes again at one point of the start, too."""
    disk = group.members[name].disk
    disk.fuse = group.rng.randrange(8)
    try:
        group.start(name)
    except PowerCut:
        group.cut_power(name, tear=True)
        group.start(name)
    disk.fuse = None


def assert_undamaged(group):
    assert not any(list(each.directory.glob("damaged-*")) for each in group.members.values())


def test_a_power_cut_at_any_point_of_a_transfer_or_install_is_safe(form):
    for fuse in itertools.count():
        group = form(seed=fuse, bounds=replace(SMALL, catch_up_hold_bytes=0))
        group.kill("c")
        group.write(*WRITTEN)
        group.start("c")
        c = group.members["c"]
        c.disk.fuse = fuse
        group.run_until(lambda c=c: not c.replica or c.replica.machine.commands == WRITTEN)
        if c.replica:
            break
        restart(group, "c")
        assert group.converge() == WRITTEN
        assert_undamaged(group)
        assert not list(c.directory.glob("current/[is]n*"))
    assert fuse > 12


def test_a_power_cut_at_any_point_of_a_roll_save_or_trim_is_safe(form):
    for fuse in itertools.count():
        group = form("a", seed=fuse)
        a = group.members["a"]
        a.disk.fuse = fuse
        for number in range(10):
            if a.replica:
                group.propose("a", b"%0900d" % number)
                group.run(0.01)
        if a.replica:
            break
        restart(group, "a")
        assert group.converge()[: len(group.confirmed)] == group.confirmed
        assert_undamaged(group)
    assert fuse > 60 and a.segments[0].name != "0000000001.segment"


def test_a_power_cut_at_any_point_of_a_first_start_is_safe(form):
    for fuse in itertools.count():
        group = form("a", start=False, seed=fuse)
        group.members["a"].disk.fuse = fuse
        try:
            group.start()
            break
        except PowerCut:
            group.cut_power("a", tear=True)
        group.start()
        group.write(b"x")
        assert group.converge() == [b"x"]
    assert fuse > 15
