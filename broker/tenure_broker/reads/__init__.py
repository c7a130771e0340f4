"""What a leader reads from a stream or a group. Nothing here changes the state."""
