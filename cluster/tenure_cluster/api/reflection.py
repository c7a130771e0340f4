"""gRPC's reflection services, v1 and v1alpha, behind the same guard as the others.

The two differ only in their package's name. grpcio-reflection has v1alpha alone, so v1 is described
by a renamed copy of that, in a descriptor pool of this node's own.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from google.protobuf import descriptor_pool
from google.protobuf.descriptor import FileDescriptor, ServiceDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.text_format import MessageToString, Parse
from google.rpc import error_details_pb2, status_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from tenure_cluster.api.binding import StreamingCall

_V1_NAME = "grpc.reflection.v1.ServerReflection"


class _PoolWithMethods:
    """A descriptor pool that counts a method as a symbol, as reflection does."""

    def __init__(self, pool: descriptor_pool.DescriptorPool) -> None:
        self._pool = pool

    def __getattr__(self, name: str) -> object:
        return getattr(self._pool, name)

    def FindFileContainingSymbol(self, symbol: str) -> object:
        with suppress(KeyError):
            symbol = self._pool.FindMethodByName(symbol).containing_service.full_name
        return self._pool.FindFileContainingSymbol(symbol)


class ReflectionService:
    def __init__(self, services: Sequence[str], pool: descriptor_pool.DescriptorPool) -> None:
        self._servicer = reflection.aio.ReflectionServicer(services, _PoolWithMethods(pool))

    async def server_reflection_info(self, stream: StreamingCall) -> None:
        async def requests() -> AsyncIterator[object]:
            while (request := await stream.read()) is not None:
                yield reflection_pb2.ServerReflectionRequest.FromString(request.SerializeToString())

        async for response in self._servicer.ServerReflectionInfo(requests(), None):
            await stream.write(response)


def reflection_services(described: Sequence[str]) -> dict[ServiceDescriptor, ReflectionService]:
    """Both versions, for the services named. v1alpha's list leaves v1 out."""
    names = [*described, reflection.SERVICE_NAME]
    pool = descriptor_pool.DescriptorPool()
    for name in names:
        _add_with_imports(pool, descriptor_pool.Default().FindServiceByName(name).file)
    for module in (status_pb2, error_details_pb2):  # Tools look these up to show a refusal.
        _add_with_imports(pool, module.DESCRIPTOR)
    pool.Add(_v1_file())
    return {
        pool.FindServiceByName(listed[-1]): ReflectionService(listed, pool)
        for listed in (names, [*names, _V1_NAME])
    }


def _add_with_imports(pool: descriptor_pool.DescriptorPool, file: FileDescriptor) -> None:
    for imported in file.dependencies:
        _add_with_imports(pool, imported)
    pool.AddSerializedFile(file.serialized_pb)


def _v1_file() -> FileDescriptorProto:
    alpha = FileDescriptorProto.FromString(reflection_pb2.DESCRIPTOR.serialized_pb)
    file = Parse(MessageToString(alpha).replace("v1alpha", "v1"), FileDescriptorProto())
    file.name = "grpc/reflection/v1/reflection.proto"
    file.options.ClearField("deprecated")
    return file
