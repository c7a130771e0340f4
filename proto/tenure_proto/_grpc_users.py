"""Whether anything but Tenure uses gRPC in this process, or may come to.

A program can import gRPC at any time, so this looks for signs of it. A false alarm costs little:
gRPC then keeps its defaults.
"""

import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import FunctionType, ModuleType

_OWN_PACKAGES = frozenset(
    {"tenure", "tenure_broker", "tenure_cluster", "tenure_proto"}
    | {"grpc", "grpc_health", "grpc_reflection", "grpc_status"}
)
"""Tenure's packages, and those of gRPC's that it imports."""
_OWN_DISTRIBUTION = re.compile(r"^Name: (tenure|grpcio([-_].*)?)$", re.MULTILINE)
_REQUIRES_GRPC = re.compile(r"^Requires-Dist: (?!.*extra *==)(grpcio|.*\[.*grpc)", re.MULTILINE)
_IMPORTS_GRPC = re.compile(rb"(import|from) [\w., ]*grpc")
_LIBRARY_DIRECTORIES = ("site-packages", "dist-packages")


def expected() -> bool:
    return are_loaded() or _program_imports_grpc() or _library_is_installed()


def are_loaded() -> bool:
    """Some other module has a global that is, or comes from, one of gRPC's modules."""
    return any(
        _package(_module_of(value)) == "grpc"
        for module in _other_modules()
        for value in vars(module).copy().values()
    )


def _program_imports_grpc() -> bool:
    """The program's own source has an import that has yet to run, as inside a function."""
    return any(map(_IMPORTS_GRPC.search, _program_sources()))


def _library_is_installed() -> bool:
    """A distribution requires gRPC. `importlib.metadata` would slow every program's start."""
    for directory in sys.path:
        with suppress(OSError):
            for file in Path(directory).glob("*.dist-info/METADATA"):
                text = file.read_text("utf-8", errors="replace")
                if _REQUIRES_GRPC.search(text) and not _OWN_DISTRIBUTION.search(text):
                    return True
    return False


def _program_sources() -> Iterator[bytes]:
    """The source of each loaded module that is part of no library."""
    if sys.argv[:1] == ["-c"]:
        yield " ".join(sys.orig_argv).encode(errors="replace")
    standard_library = sysconfig.get_path("stdlib")
    for module in _other_modules():
        file = vars(module).get("__file__")
        if type(file) is not str or not file.endswith(".py") or file.startswith(standard_library):
            continue
        if not any(directory in file for directory in _LIBRARY_DIRECTORIES):
            with suppress(OSError):
                yield Path(file).read_bytes()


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
