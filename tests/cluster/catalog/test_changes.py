"""Which settings a relayed change must hold."""

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tenure_cluster.catalog import changes, declarations
from tenure_cluster.config.policy import Policy
from tenure_proto.refusals import RefusedError
from tenure_proto.v1 import log_pb2


def configure_with_one_more_setting():
    """The Configure of a later version, whose streams and groups have a new setting."""
    pool, added = descriptor_pool.DescriptorPool(), set()

    def add(file):
        for dependency in file.dependencies:
            add(dependency)
        if file.name not in added:
            added.add(file.name)
            proto = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
            for message in proto.message_type:
                if message.name in ("StreamSettings", "GroupSettings"):
                    message.field.add(name="later", number=99, type="TYPE_BOOL", label=1)
            pool.Add(proto)

    add(log_pb2.DESCRIPTOR)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("tenure.v1.Configure"))


STREAM = {"name": "s", "id": 1, "shard_ids": [0], "settings": Policy().stream_defaults()}
GROUP = {"stream": "s", "name": "g", "id": 1, "settings": Policy().group_defaults()}


@pytest.mark.parametrize(("kind", "info"), [("stream", STREAM), ("group", GROUP)])
def test_a_later_version_needs_the_settings_of_version_1_and_no_others(kind, info):
    encoded = log_pb2.Configure(version=1, **{kind: info}).SerializeToString()
    later = configure_with_one_more_setting()
    change = later.FromString(encoded)
    if kind == "group":
        # The check would copy today's Position into the later one's.
        change.group.settings.start.position.time_ms = 1
    encoded = change.SerializeToString()
    changes.check(change, shard=0, cluster_shards=1)

    for field, _ in info["settings"].ListFields():
        change = later.FromString(encoded)
        getattr(change, kind).settings.ClearField(field.name)
        with pytest.raises(RefusedError, match="every setting"):
            changes.check(change, shard=0, cluster_shards=1)


def test_a_shard_takes_a_start_that_only_the_release_accepts_in_a_request():
    change = log_pb2.Configure(version=1, group=GROUP)
    change.group.settings.start.position.time_ms = 2**63 - 1
    changes.check(change, shard=0, cluster_shards=1)
    with pytest.raises(RefusedError, match="years 1 to 9999"):
        declarations.check_group(change.group.settings, cluster_shards=1)
