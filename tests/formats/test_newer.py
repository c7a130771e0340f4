"""What a later version has stored is refused by name, and left as it is."""

import json
import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tenure_broker.storage import schema, snapshot
from tenure_broker.storage.tables import META, ErrorTranslator
from tenure_cluster.config.data_dir import LOCK, _checksum
from tenure_cluster.local import free_ports
from tenure_cluster.raft import Disk, database_path
from tenure_cluster.raft.entries import Entry
from tenure_cluster.raft.storage import segment
from tenure_cluster.raft.storage.segments import Segments
from tenure_proto import backups
from tenure_proto.v1 import catalog_pb2, log_pb2
from tenure_proto.v1.backup_pb2 import BackupHeader
from tests.commands import tenure_server
from tests.formats import stored
from tests.waiting import PATIENCE

NEWER = 99


@pytest.fixture
def data_dir(tmp_path):
    stored.unpack(stored.ARCHIVES[-1], tmp_path)
    return tmp_path / "stopped"


def refusal(data_dir, *options):
    """The last words of a node that is started on the directory."""
    command = [sys.executable, "-m", "tenure_cluster", "run", "--data-dir", data_dir, *options]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert ran.returncode == 1 and "Traceback" not in ran.stderr, ran.stderr
    assert [*data_dir.rglob("*damaged*")] == []
    assert "damaged" not in ran.stderr
    return ran.stderr.splitlines()[-1]


def newer_identity(data_dir):
    path = data_dir / "node.json"
    fields = {"format": NEWER, "of a shape": "not known today"}
    path.write_text(json.dumps({**fields, "checksum": _checksum(fields)}))
    return path


def newer_segment(data_dir):
    path = max((data_dir / "shard-1/current/journal").iterdir())
    preamble = segment._checked(segment._PREAMBLE.pack(segment._MAGIC, NEWER))
    path.write_bytes(preamble + b"of a shape not known today")
    return path


def newer_database(replica):
    path = database_path(replica)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(META.put_sql, META.seal(("version",), NEWER.to_bytes(4)))
        db.execute("DROP TABLE streams")
    return path


FILES = {
    "identity": newer_identity,
    "journal": newer_segment,
    "shard": lambda data_dir: newer_database(data_dir / "shard-1"),
    "catalog": lambda data_dir: newer_database(data_dir / "catalog"),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_newer_file_stops_even_a_node_that_could_rebuild_from_its_peers(kind, data_dir):
    peers = ",".join(f"{n}=127.0.0.1:{port}" for n, port in zip("abc", free_ports(3), strict=True))
    (data_dir / "node.json").unlink()  # So that it can become one of three.
    path = FILES[kind](data_dir)
    before = path.read_bytes()
    last_words = refusal(data_dir, "--node", "a", "--peers", peers)
    assert f"{path} has " in last_words and f" {NEWER}; this version" in last_words
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("replica", "message", "name"),
    [("shard-1", log_pb2.Entry, "shard 1"), ("catalog", catalog_pb2.CatalogEntry, "the catalog")],
)
def test_a_newer_entry_stops_even_a_node_that_may_accept_a_loss(replica, message, name, data_dir):
    journal = data_dir / replica / "current/journal"
    with closing(Segments(Disk(), journal, 4096, random.Random())) as log:
        *_, frame = log.replay()
        last = frame.slots[-1].position if frame.slots else frame.previous
        entry = Entry(message(rules=NEWER).SerializeToString(), last.index + 1, last.term)
        log.write(segment.Kind.APPEND, log.hard_state, last, [entry])
    assert "rules" in tenure_server("accept-loss", "--data-dir", data_dir, "--yes").complaint()
    last_words = refusal(data_dir, "--listen", "127.0.0.1:0")
    assert f"entry {entry.index} of {name} " in last_words and f" {NEWER}; this" in last_words


@pytest.mark.parametrize("newer", ["file", "rows"])
def test_a_newer_backup_is_refused_and_restores_nothing(newer, data_dir, tmp_path, monkeypatch):
    path, new, database = tmp_path / "newer", tmp_path / "new", database_path(data_dir / "shard-0")
    with monkeypatch.context() as patch, path.open("wb") as file:
        if newer == "file":
            patch.setattr(backups, "VERSION", NEWER)
        writer = backups.Writer(file, BackupHeader(shards=1))
        if newer == "rows":
            patch.setattr(snapshot, "stored_version", lambda _: NEWER)
        with writer.part(0) as add:
            for chunk in snapshot.export(
                sqlite3.connect(database), schema.SCHEMA, ErrorTranslator(database)
            ):
                add(chunk)
    complaint = tenure_server("restore", path, "--data-dir", new).complaint()
    assert f"{path} has format version {NEWER}; this version" in complaint
    assert {each.name for each in new.glob("*")} <= {LOCK}
