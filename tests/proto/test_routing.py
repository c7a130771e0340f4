import re
from importlib.resources import files

from tenure_proto.routing import route


def test_the_vectors_in_the_proto_hold():
    text = (files("tenure_proto") / "v1" / "records.proto").read_text()
    vectors = re.findall(r'^//\s+"(.+)"\s+(\d+)$', text, re.MULTILINE)
    assert len(vectors) == 3
    for key, hashed in vectors:
        assert route(key, "", range(2**32)) == int(hashed)


def test_the_key_goes_before_the_id_and_picks_among_the_streams_shards():
    shard_ids = [7, 3, 9, 4]
    assert route("a", "123456789", shard_ids) == 4
    assert route("", "123456789", shard_ids) == 9
    assert route("", "", shard_ids) is None
