"""A new gRPC core for a forked child whose own was left without threads.

If gRPC was running at a fork and has no fork handlers, every call in the child would hang. The core
cannot be reset, but all its state is in one extension module, `cygrpc`. A copy of that module's
file loads as a separate library, with new state. gRPC's Python code is then pointed at the copy.

The copy takes about 40 ms to make, and most children never use gRPC. So they get a placeholder,
which loads it on first use.

What the child inherited stays with the old core. A call on such a channel raises, and closing it
does nothing, because the old core would abort the process or wait for its threads.
"""

import ctypes
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import grpc

from tenure._io import greenlets
from tenure._types.errors import TenureError
from tenure_proto import _fork_handlers

_PACKAGE = import_module("grpc._cython")
_ORIGINAL = _PACKAGE.cygrpc
_CHANNELS = import_module("grpc._channel")
_CLEANUPS = (
    ("Channel", "_close", "_channel"),
    ("_ChannelCallState", "__del__", "channel"),
    ("_Rendezvous", "__del__", "_call"),
)
"""In `grpc._channel`: a class, its method that frees an object of the core's, and that object."""


class _Placeholder:
    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Something is only inspecting it.
            raise AttributeError(name)
        return getattr(self._load(), name)

    def _load(self) -> object:
        with self._lock:
            if _current() is self:
                _install(_load_copy())
                _fork_handlers.start_without()
                if greenlets.are_threads_patched():
                    greenlets.adapt_grpc.cache_clear()
                    greenlets.adapt_grpc()
        return _current()


def forked(*, lost_threads: bool) -> None:
    """Call it in every child. An inherited placeholder is replaced too: its lock may be held."""
    if lost_threads or isinstance(_current(), _Placeholder):
        _guard_cleanups()
        _install(_Placeholder())


def load_if_needed() -> None:
    if isinstance(core := _current(), _Placeholder):
        core._load()


def _current() -> object:
    return _PACKAGE.cygrpc


def _install(core: object) -> None:
    previous = _current()
    for name, module in sys.modules.copy().items():
        if name.partition(".")[0] == "grpc":
            for attribute, value in vars(module).copy().items():
                if value is previous:
                    setattr(module, attribute, core)
    if isinstance(core, ModuleType):
        # This package also exports some of the core's classes, such as its errors.
        for name in vars(core).keys() & set(grpc.aio.__all__):
            setattr(grpc.aio, name, getattr(core, name))


@cache
def _guard_cleanups() -> None:
    for class_name, method, attribute in _CLEANUPS:
        kind = getattr(_CHANNELS, class_name, None)
        if kind is not None and hasattr(kind, method):
            setattr(kind, method, _unless_inherited(getattr(kind, method), attribute))


def _unless_inherited(clean_up: Callable[[Any], None], attribute: str) -> Callable[[Any], None]:
    def guarded(self: Any) -> None:
        kind = type(getattr(self, attribute, None))
        if vars(_current()).get(kind.__name__) is kind:
            clean_up(self)

    return guarded


def _load_copy() -> ModuleType:
    original = Path(str(_ORIGINAL.__file__))
    try:
        if hasattr(ctypes.CDLL(str(original)), "grpc_init"):
            raise ImportError("this build of grpcio keeps its core in a shared library")
        with tempfile.TemporaryDirectory(prefix="tenure-") as directory:
            copy = shutil.copyfile(original, Path(directory, original.name))
            spec = spec_from_file_location(_ORIGINAL.__name__, copy)
            assert spec is not None and spec.loader is not None
            core = module_from_spec(spec)
            spec.loader.exec_module(core)
    except (ImportError, OSError) as error:
        raise TenureError(
            "gRPC cannot work in this process, which was forked while its parent was using gRPC "
            f"through an AsyncClient or another library, and cannot be loaded again: {error}. "
            "Start the parent with GRPC_ENABLE_FORK_SUPPORT=1, or the child by the 'spawn' method."
        ) from None
    return core
