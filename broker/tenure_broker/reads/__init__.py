"""What a leader reads from a group. Nothing here changes the state."""
