"""`python -m tenure_cluster` is `tenure-server`."""

from tenure_cluster.cli import main

main()
