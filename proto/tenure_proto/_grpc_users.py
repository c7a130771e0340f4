"""Whether anything but Tenure has imported gRPC in this process."""

import sys
from types import FunctionType, ModuleType

_OWN_PACKAGES = frozenset(
    {"tenure", "tenure_broker", "tenure_cluster", "tenure_proto"}
    | {"grpc", "grpc_health", "grpc_reflection", "grpc_status"}
)
"""Tenure's packages, and those of gRPC's that it imports."""


def are_loaded() -> bool:
    """Some other module has a global that is, or comes from, one of gRPC's modules."""
    return any(
        _package(_module_of(value)) == "grpc"
        for module in _other_modules()
        for value in vars(module).copy().values()
    )


def _other_modules() -> list[ModuleType]:
    return [
        module
        for module in sys.modules.copy().values()
        # Looking inside a subclass could make a lazy module load.
        if type(module) is ModuleType and _package(_module_of(module)) not in _OWN_PACKAGES
    ]


def _module_of(value: object) -> object:
    """It reads no attribute of an instance, which may be a proxy that acts when it is touched."""
    kind = type(value)
    if kind is ModuleType:
        return vars(value).get("__name__")
    if kind is FunctionType:
        return value.__module__
    return vars(value if issubclass(kind, type) else kind).get("__module__")


def _package(module_name: object) -> str:
    return module_name.partition(".")[0] if type(module_name) is str else ""
