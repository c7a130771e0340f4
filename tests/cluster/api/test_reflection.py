"""Both versions of gRPC reflection."""

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse


@pytest.fixture(params=["v1", "v1alpha"])
def service(request):
    return f"grpc.reflection.{request.param}.ServerReflection"


@pytest.fixture
def call(wire, service):
    return wire.channel.stream_stream(
        f"/{service}/ServerReflectionInfo",
        ServerReflectionRequest.SerializeToString,
        ServerReflectionResponse.FromString,
    )


def test_a_method_is_found_as_a_symbol(call):
    requests = [
        ServerReflectionRequest(file_containing_symbol=f"tenure.v1.Broker{method}")
        for method in ("", ".Publish", ".Missing")
    ]

    of_service, of_method, of_missing = call(iter(requests))

    assert of_method.file_descriptor_response.file_descriptor_proto
    assert of_method.file_descriptor_response == of_service.file_descriptor_response
    assert of_method.original_request == requests[1]
    assert of_missing.HasField("error_response")


def test_every_listed_service_can_be_described(service, call):
    [listing] = call(iter([ServerReflectionRequest(list_services="")]))
    names = [each.name for each in listing.list_services_response.service]
    replies = call(ServerReflectionRequest(file_containing_symbol=name) for name in names)

    assert {service, "tenure.v1.Broker", "tenure.v1.Admin"} <= set(names)
    for name, reply in zip(names, replies, strict=True):
        encoded = reply.file_descriptor_response.file_descriptor_proto
        files = [FileDescriptorProto.FromString(each) for each in encoded]
        assert name in {f"{file.package}.{each.name}" for file in files for each in file.service}
