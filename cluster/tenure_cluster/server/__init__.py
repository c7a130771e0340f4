"""The server process and its sockets.

`process` sets up the event loop and the signals, and runs a `server`, which drives the node.
`listener` binds its port, and `disk_threads` wait for its disk. `health`, `metrics` and `logs` are
what an operator sees of it, and `probe` is the client of the health check.

`open_files` says how many connections there may be. `connection_watch` holds them to that and to
the node's capacity, through their `sockets`. The `breaker` covers for it while the loop is busy.
"""
