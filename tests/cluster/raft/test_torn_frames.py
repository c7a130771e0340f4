"""A broken last frame: one that was never finished, and one that may have been acknowledged."""

import random
from contextlib import closing
from dataclasses import replace

import pytest

from tenure_cluster.raft import ReplicaStoppedError
from tenure_cluster.raft.entries import Integrity
from tenure_cluster.raft.storage import segment
from tests.cluster.raft.disk import SECTOR_BYTES, PowerCut, flip_bit
from tests.cluster.raft.group import SMALL
from tests.cluster.raft.knockouts import fails_without
from tests.cluster.raft.script import append, tell
from tests.cluster.raft.storage.test_journal import Files, add, entries

ROOMY = replace(SMALL, segment_bytes=2**16, save_bytes=2**30)
NOISE = random.Random(0).randbytes(1500)
LAST_FRAMES = {
    "noise": [NOISE],
    "zeros": [b"begin" + bytes(1500) + b"end"],
    "mixed": [NOISE[:600] + bytes(1100) + NOISE[:50], b"another"],
    "long table": [b"entry"] * 70,
}


def write_last_frame(files, padding, commands):
    """Return the segment, its bytes, and where the frame lies in them."""
    journal = files.open()
    add(journal, b"." * padding)
    start = journal._segments._end
    add(journal, *commands)
    [path] = files.segments
    return path, path.read_bytes(), range(start, journal._segments._end)


def reopen(files, path, stored):
    for later in files.segments[1:]:
        later.unlink()
    path.write_bytes(stored)
    return files.open()


@pytest.mark.parametrize("kind", LAST_FRAMES)
def test_a_frame_with_any_unwritten_sector_is_dropped_without_a_rejoin(tmp_path, kind):
    # The paddings put a sector's edge in every field of the frame's head and first row.
    for padding in range(235, 340, 3):
        with closing(Files(tmp_path / str(padding), segment_bytes=4096)) as files:
            path, whole, frame = write_last_frame(files, padding, LAST_FRAMES[kind])
            for edge in range(frame.start - frame.start % SECTOR_BYTES, frame.stop, SECTOR_BYTES):
                start = max(edge, frame.start)
                for end in (edge + SECTOR_BYTES, len(whole)):  # A power cut, and a kill.
                    stored = whole[:start] + bytes(end - start) + whole[end:]
                    journal = reopen(files, path, stored)
                    assert journal.hard_state.integrity is Integrity.INTACT, (padding, start, end)
                    assert stored == whole or len(entries(journal)) == 1


@pytest.mark.parametrize("kind", LAST_FRAMES)
def test_no_flipped_bit_passes_for_an_unwritten_sector(tmp_path, kind):
    with closing(Files(tmp_path, segment_bytes=4096)) as files:
        path, whole, frame = write_last_frame(files, 290, LAST_FRAMES[kind])
        for offset in [*frame[:90], *frame[90:-10:7], *frame[-10:]]:
            stored = bytearray(whole)
            stored[offset] ^= 1
            assert reopen(files, path, stored).hard_state.integrity is Integrity.TORN, offset


def test_the_zeros_that_end_a_no_ops_row_do_not_pass_either(tmp_path):
    for padding in range(230, 290):
        with closing(Files(tmp_path / str(padding), segment_bytes=4096)) as files:
            path, _, frame = write_last_frame(files, padding, [b""])
            flip_bit(path, frame[-16] + (frame[-16] % SECTOR_BYTES == 0))
            assert files.open().hard_state.integrity is Integrity.TORN, padding


def test_zeros_that_the_first_version_wrote_do_not_pass_either(tmp_path, monkeypatch):
    with closing(Files(tmp_path, segment_bytes=4096)) as files:
        with monkeypatch.context() as first_version:
            first_version.setattr(segment, "_count_filled_sectors", lambda body, _: len(body) - 16)
            path, _, frame = write_last_frame(files, 1, LAST_FRAMES["zeros"])
        flip_bit(path, frame[-1])
        assert files.open().hard_state.integrity is Integrity.TORN


@fails_without("unfinished_frame")
def test_two_of_three_serve_after_one_of_them_lost_power_in_a_write(form):
    torn = 0
    for seed in range(12):
        group = form(seed=seed, bounds=ROOMY)
        group.kill("c")
        group.write(b"confirmed")
        group.members["b"].disk.fuse = 1
        group.propose("a", NOISE)
        group.run_until(lambda group=group: group.members["b"].replica is None)
        group.start("b")
        torn += group["b"]._raft.journal.dropped_frame
        group.write(b"later")
        assert group.converge() == [b"confirmed", NOISE, b"later"]
    assert torn


@fails_without("filled_sectors")
def test_a_damaged_payload_of_zeros_does_not_elect_a_stale_member(form):
    group = form(bounds=ROOMY)
    group.isolate("c")
    group.write(*LAST_FRAMES["zeros"])
    group.kill("ab")
    group.network.heal()
    group.members["b"].corrupt(b"begin")
    group.start("b")
    group.run(5)
    assert group.leader is None


@fails_without("evict")
def test_what_a_failed_flush_left_in_the_page_cache_is_not_trusted(form):
    group = form()
    b = group.members["b"]
    b.disk.flushes_fail = True
    with pytest.raises(ReplicaStoppedError, match="flush failed"):
        tell(b.replica, "a", append(1, (1, 1), [(1, b"never on disk")]))
    group.kill("b")
    b.disk.flushes_fail = False
    assert b"never on disk" in b.segments[-1].read_bytes()
    group.start("b")
    assert group["b"].last_index == 1


def test_a_power_cut_while_a_torn_frame_is_dropped_causes_no_rejoin(tmp_path):
    for fuse in range(12):
        with closing(Files(tmp_path / str(fuse), segment_bytes=4096)) as files:
            path, whole, _ = write_last_frame(files, 290, [NOISE])
            path.write_bytes(whole[:1024].ljust(len(whole), b"\0"))
            files.disk.kill()
            files.disk.fuse = fuse
            try:
                list(files._open_segments().replay())
            except PowerCut:
                files.disk.cut_power(random.Random(fuse))
            assert files.open().hard_state.integrity is Integrity.INTACT
