"""Finding leaders and talking to them.

`routes` says which shards hold a stream, `leaders` which node leads a shard, and `endpoints` which
connection reaches a node. A request then travels in one of two ways. A read or a change to the
catalog is a `unary` call. A command goes into the shard's `session`, which its `link` carries
together with the `attachment` of each consumer.
"""
