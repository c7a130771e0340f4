"""Which shard a record belongs on. records.proto fixes the hash."""

import zlib
from collections.abc import Sequence


def route(key: str, record_id: str, shard_ids: Sequence[int]) -> int | None:
    """Return the record's shard, or None if it has neither key nor id and any will do."""
    text = key or record_id
    if not text:
        return None
    return shard_ids[zlib.crc32(text.encode()) % len(shard_ids)]
