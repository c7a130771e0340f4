"""Whether gRPC installs its fork handlers, which it decides once in the life of a process.

The handlers restart gRPC's threads in every forked child. That lets a child use gRPC, but they also
run in a child of `subprocess` that is about to exec, wherever that takes a real fork: on macOS, or
with `user=`. There the threads meet closed files, write to standard error and abort the child.

So Tenure turns the handlers off, and its client shuts gRPC down for an `os.fork` instead. Another
user of gRPC may need them, and they cannot be turned on again. So if one has been imported by
then, Tenure leaves gRPC's default alone.
"""

import os
import threading

from tenure_proto import _grpc_users

_VARIABLE = "GRPC_ENABLE_FORK_SUPPORT"
_OFF = ("0", "f", "false", "n", "no")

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


def start_without() -> None:
    """Start gRPC for the first time, without the handlers unless the environment asks for them."""
    if _VARIABLE in os.environ:
        return
    import grpc  # Only here, because the pytest plugin imports this module before any test runs.

    # gRPC reads the variable as it first starts. Child processes must not inherit it.
    os.environ[_VARIABLE] = "0"
    try:
        grpc.insecure_channel("127.0.0.1:0").close()
    finally:
        del os.environ[_VARIABLE]


def _decide(needed: bool) -> bool:
    if _VARIABLE in os.environ:
        return os.environ[_VARIABLE].lower() not in _OFF
    if needed or _grpc_users.are_loaded():
        return True
    start_without()
    return False
