"""The gRPC services: `broker`, `admin`, `jobs`, `peer` and `reflection`.

`backup` and `schedules` have some of their calls.
`binding` connects them to gRPC. `resolver` finds the shard for the names in a call, and `unary`
runs a unary call on that shard's leader. `link_frames` moves the frames of a link.

All clients share the node's `capacity`, which each call uses through its `allowance`. It is made of
`pools` of bytes and `time_slices` of the event loop. Both keep their waiters in a `fair_queue`.
"""
