"""The `tenure` command. Nothing else in the package imports it."""
