"""The two clients, and the calls that they share.

Each line imports only those below it:

    client, async_client    the two clients, with what they have in common in `options`
    new_groups              creating a group for a worker or `tenure consume`, and saying so
    stateless/              for the gateway, whose callers may come back to any process
    calls/                  the clients' methods, each written once
    reads/                  reads that the methods, the `tenure` command and the gateway share
"""
