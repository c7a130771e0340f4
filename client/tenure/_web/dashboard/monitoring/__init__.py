"""What the gateway knows of the cluster. All of it is kept apart for each token."""
