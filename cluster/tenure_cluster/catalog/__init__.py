"""The catalog: a Raft group of all nodes, which stores the streams, the groups and their shards.

`machine` is its state machine and `catalog_leader` its leader. `declarations` checks and compares
settings, and `deletions` remembers deleted names. `outbox` keeps each change until the shards have
it, and `changes` checks what is relayed to a shard.

It also stores the placement. `placement_edits` applies an operator's commands to that, with a plan
from `planner` and `rebalancing`, and `moves` carries the plan out.
"""
