"""The Tenure server and the `tenure-server` command.

From the top down, each layer importing only those below it:

    cli, testing, local, embedded, demos/   ways to run nodes
    server/     the process and its sockets
    api/        the gRPC services
    recovery/   restoring a backup, and accepting a loss of data
    peers/      the connections between nodes
    node/       one node's replicas, without I/O
    shard/      what a shard's leader does for clients
    catalog/    the streams and groups that exist
    security/   TLS, tokens and rights
    settings, config/, timing
    raft/       replication and the journal
"""
