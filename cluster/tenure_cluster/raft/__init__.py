"""Raft: a replicated, durable log for any state machine."""
