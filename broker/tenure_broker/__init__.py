"""One shard's state machine: log, groups, leases and dead letters."""
