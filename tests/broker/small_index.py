"""Sizes at which a few dozen ids fill several levels of the id index, and overflow its cache."""

from tenure_broker.log import id_buckets, id_index, id_log


def shrink_id_index(monkeypatch):
    monkeypatch.setattr(id_index, "TOP_BITS", 1)
    monkeypatch.setattr(id_index, "LEVEL_BITS", 1)
    monkeypatch.setattr(id_index, "BUCKET_ENTRIES", 1)
    monkeypatch.setattr(id_log, "ROW_IDS", 2)
    monkeypatch.setattr(id_buckets, "CACHE_BYTES", 2000)
