"""Both versions of gRPC reflection."""

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_every_listed_service_can_be_described(wire, version):
    service = f"grpc.reflection.{version}.ServerReflection"
    call = wire.channel.stream_stream(
        f"/{service}/ServerReflectionInfo",
        ServerReflectionRequest.SerializeToString,
        ServerReflectionResponse.FromString,
    )

    [listing] = call(iter([ServerReflectionRequest(list_services="")]))
    names = [each.name for each in listing.list_services_response.service]
    replies = call(ServerReflectionRequest(file_containing_symbol=name) for name in names)

    assert {service, "tenure.v1.Broker", "tenure.v1.Admin"} <= set(names)
    for name, reply in zip(names, replies, strict=True):
        encoded = reply.file_descriptor_response.file_descriptor_proto
        files = [FileDescriptorProto.FromString(each) for each in encoded]
        assert name in {f"{file.package}.{each.name}" for file in files for each in file.service}
