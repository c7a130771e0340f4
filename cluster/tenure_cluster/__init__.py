"""A Tenure node: Raft, the catalog, the gRPC services and the tenure-server command."""
