"""The scenarios, by subject. Each takes a `Stage`."""
