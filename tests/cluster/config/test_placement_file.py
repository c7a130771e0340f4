import pytest

from tenure_cluster.catalog.placement_edits import add_node
from tenure_cluster.config import placement_file
from tenure_cluster.config.formation import Formation
from tenure_cluster.config.placement import Placement
from tenure_cluster.config.placement_file import read_placement, write_placement
from tenure_cluster.errors import StartError

PLACEMENT = add_node(Placement.of(Formation(("a",), 2, 1), {"a": "a:1"}), "b", "b:1", "east")


def test_it_is_read_as_it_was_written(tmp_path):
    assert read_placement(tmp_path) is None
    (tmp_path / "placement.new").write_bytes(b"left by a crash" * 100)
    write_placement(tmp_path, PLACEMENT)
    assert read_placement(tmp_path) == PLACEMENT


def test_any_changed_byte_or_cut_is_refused(tmp_path):
    write_placement(tmp_path, PLACEMENT)
    whole = (tmp_path / "placement").read_bytes()
    for at in range(len(whole)):
        for data in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            (tmp_path / "placement").write_bytes(data)
            with pytest.raises(StartError, match=r"placement (is damaged|has format version)"):
                read_placement(tmp_path)


def test_a_newer_format_is_named(tmp_path, monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(placement_file, "FORMAT_VERSION", 2)
        write_placement(tmp_path, PLACEMENT)
    with pytest.raises(
        StartError, match="has format version 2; this version of Tenure reads up to 1"
    ):
        read_placement(tmp_path)
