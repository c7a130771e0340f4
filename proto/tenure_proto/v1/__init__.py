"""Generated protobuf and gRPC code. Edit the .proto files and run `task proto`."""
