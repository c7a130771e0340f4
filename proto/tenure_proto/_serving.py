"""What the process of a node and that of a gateway both need."""

import asyncio
import ctypes
import platform
import ssl
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tenure_proto.limits import DEFAULT_PAYLOAD_BYTES

if sys.platform != "win32":
    import resource

_UNLIMITED = 2**31
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4  # From malloc.h.


def open_files_limit() -> int:
    if sys.platform == "win32":
        return _UNLIMITED
    return _finite(resource.getrlimit(resource.RLIMIT_NOFILE)[0])


def raise_open_files_limit(wanted: int) -> None:
    """Many systems start a process with a low soft limit, for the sake of old programs."""
    if sys.platform != "win32" and wanted > open_files_limit():
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):  # macOS has a ceiling that the hard limit omits.
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(_finite(hard), wanted), hard))


def keep_freed_memory(max_payload_bytes: int = DEFAULT_PAYLOAD_BYTES) -> None:
    """Make glibc keep freed buffers, so that each batch does not page-fault them in again.

    A large record is copied a dozen times, and the faults would hold up the event loop.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 8 * max(max_payload_bytes, DEFAULT_PAYLOAD_BYTES))
        if max_payload_bytes <= DEFAULT_PAYLOAD_BYTES:
            libc.mallopt(_M_MMAP_THRESHOLD, DEFAULT_PAYLOAD_BYTES * 3 // 2)
        else:
            libc.mallopt(_M_MMAP_MAX, 0)  # The threshold cannot be raised above 32 MiB.


def on_parent_exit(stop: Callable[[], object]) -> None:
    """Call `stop` once standard input closes, as a pipe from the parent does however that ends."""
    loop = asyncio.get_running_loop()

    def on_input_closed() -> None:
        loop.remove_reader(sys.stdin)
        stop()

    loop.add_reader(sys.stdin, on_input_closed)


def server_context(certificate: Path, key: Path) -> ssl.SSLContext:
    """Raises `ValueError` if the files cannot be used."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # With a password given, an encrypted key fails instead of prompting for one.
        context.load_cert_chain(certificate, key, password="")
    except OSError:
        raise ValueError(
            f"{certificate} and {key} are not a PEM certificate and its unencrypted key"
        ) from None
    return context


def _finite(limit: int) -> int:
    return _UNLIMITED if limit == resource.RLIM_INFINITY else limit
