"""Today's code opens all that any version has stored."""

import sqlite3
from contextlib import closing

import pytest

from tenure_broker.storage import schema
from tenure_broker.storage.tables import read_applied
from tenure_cluster.catalog import machine
from tenure_cluster.config import placement_file
from tests.commands import tenure_server
from tests.formats import grown, stored

each_fixture = pytest.mark.parametrize("archive", stored.ARCHIVES, ids=lambda path: path.name)


def opened(database):
    return closing(sqlite3.connect(database))


@each_fixture
def test_a_stopped_node_is_whole_and_finishes_its_work(archive, start_server, tmp_path):
    facts = stored.unpack(archive, tmp_path)
    server = start_server(data_dir=tmp_path / "stopped", frozen=True, at=facts["at"] + 60)
    stored.check_unfinished_work(server)
    stored.check(server, facts)


@each_fixture
def test_a_killed_node_is_whole_once_its_journals_are_replayed(archive, start_server, tmp_path):
    facts = stored.unpack(archive, tmp_path)
    server = start_server(data_dir=tmp_path / "killed", frozen=True, at=facts["at"] + 60)
    stored.check(server, facts)


@each_fixture
def test_a_backup_is_restored_whole(archive, start_server, tmp_path):
    facts = stored.unpack(archive, tmp_path)
    assert tenure_server("restore", tmp_path / "backup", "--data-dir", tmp_path / "new").status == 0
    stored.check(start_server(data_dir=tmp_path / "new", frozen=True, at=facts["at"] + 60), facts)


@pytest.mark.parametrize(
    ("replicas", "today"), [("shard-*", schema.SCHEMA), ("catalog", machine.SCHEMA)]
)
def test_the_newest_fixture_has_rows_in_every_table_and_a_tail_in_every_journal(
    replicas, today, tmp_path
):
    stored.unpack(stored.ARCHIVES[-1], tmp_path)
    empty = {table.name for table in today.all_tables}
    for path in (tmp_path / "stopped").glob(f"{replicas}/current/state.db"):
        killed = tmp_path / "killed" / path.relative_to(tmp_path / "stopped")
        with opened(path) as later, opened(killed) as earlier:
            assert 0 < read_applied(earlier)[0] < read_applied(later)[0]
            empty -= {t.name for t in today.all_tables if later.execute(t.select_sql).fetchone()}
    assert empty == set()


def test_each_version_of_the_placement_file_has_a_fixture():
    versions = range(1, placement_file.FORMAT_VERSION + 1)
    assert [each.name for each in grown.ARCHIVES] == [f"placement-{n}.tar.xz" for n in versions]


@pytest.mark.parametrize("archive", grown.ARCHIVES, ids=lambda path: path.name)
def test_a_cluster_that_has_changed_its_nodes_goes_on(archive, tmp_path):
    grown.check(tmp_path, stored.unpack(archive, tmp_path))
