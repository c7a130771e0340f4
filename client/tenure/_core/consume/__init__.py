"""Consuming and settling.

A `receiver` gives the shards `credit`, and puts what they deliver into a `lease_window`. A
`consumer`, a `poll` or a worker takes messages from there. When user code settles one,
`settlements` queues a command for its shard, and tells the window that the slot is free.
"""
