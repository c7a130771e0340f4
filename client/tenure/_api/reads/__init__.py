"""Reading the state of streams, groups and shards, where no method of the clients would do."""
