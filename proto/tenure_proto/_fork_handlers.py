"""Whether gRPC installs its fork handlers, which it decides once in the life of a process.

The handlers restart gRPC's threads in every forked child. That lets a child use gRPC, but they also
run in a child of `subprocess` that is about to exec, wherever that takes a real fork: on macOS, or
with `user=`. There the threads meet closed files, write to standard error and abort the child.

So Tenure turns the handlers off, and its client shuts gRPC down for an `os.fork` instead. It can do
that only if nothing else in the process uses gRPC, and otherwise it leaves gRPC's default alone.
"""

import os
import sys
import threading
from types import FunctionType, ModuleType

_VARIABLE = "GRPC_ENABLE_FORK_SUPPORT"
_OFF = ("0", "f", "false", "n", "no")
_OWN_PACKAGES = frozenset(
    {"tenure", "tenure_broker", "tenure_cluster", "tenure_proto"}
    | {"grpc", "grpc_health", "grpc_reflection", "grpc_status"}
)
"""Tenure's packages, and those of gRPC's that it imports."""

_lock = threading.RLock()
_installed: bool | None = None


def decide(*, needed: bool = False) -> bool:
    """Call it before any use of gRPC. Returns whether the handlers are installed.

    Only the first call decides, and the environment variable overrules it. `needed` is for a
    caller that cannot close its channels and servers for a fork.
    """
    global _installed
    if _installed is None:
        with _lock:
            if _installed is None:
                _installed = _decide(needed)
    return _installed


def _decide(needed: bool) -> bool:
    if _VARIABLE in os.environ:
        return os.environ[_VARIABLE].lower() not in _OFF
    if needed or _others_use_grpc():
        return True
    import grpc  # Only here, because the pytest plugin imports this module before any test runs.

    # gRPC reads the variable as it first starts. Child processes must not inherit it.
    os.environ[_VARIABLE] = "0"
    try:
        grpc.insecure_channel("127.0.0.1:0").close()
    finally:
        del os.environ[_VARIABLE]
    return False


def _others_use_grpc() -> bool:
    """Some other module has a global that is, or comes from, one of gRPC's modules."""
    return any(
        _package(_module_of(value)) == "grpc"
        for module in sys.modules.copy().values()
        # Looking inside a subclass could make a lazy module load.
        if type(module) is ModuleType and _package(_module_of(module)) not in _OWN_PACKAGES
        for value in vars(module).copy().values()
    )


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
