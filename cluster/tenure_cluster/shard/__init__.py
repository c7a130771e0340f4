"""What a shard's leader does for clients. Nothing here does I/O.

A write arrives on a `client_link`, is checked by `admission` and waits in the `request_queue`.
`shard_leader` packs it into an entry, with the grants that the `dispatcher` plans, the schedules
that `firing` finds due, and the time from the `shard_clock`. `watchers` wakes those who wait for a
stream or a job, and `meters` counts the work.
"""
