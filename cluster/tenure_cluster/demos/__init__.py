"""The demos behind `tenure-server demo`."""
