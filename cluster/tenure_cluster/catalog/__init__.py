"""The catalog: a Raft group that knows which streams and groups exist, and where."""
