"""A node's logic, without sockets or an event loop, so that the simulation can run it too.

`node` builds the parts: a `replica_host` for each Raft group, `stepping` to drive them, `routing`
to find a leader, `reports` and `peer_status` for what nodes tell each other about themselves,
and `handover` to move leaderships to other nodes, also off a disk that `flush_times` finds slow.
`rules_gate` decides when the cluster moves to newer rules, and `status` sums it all up.
`placement_view` knows which replicas the node should have, and `holdings` opens and deletes them.
"""
