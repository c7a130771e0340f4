"""Writing to standard output, and knowing that the reader has it."""

import errno
import os
import select
import stat
import sys
import time

_LEAST_PAUSE_S = 0.000_02
_MOST_PAUSE_S = 0.02


def write(data: bytes) -> None:
    rest = memoryview(data)
    while rest:  # With PYTHONUNBUFFERED a write may take only a part.
        rest = rest[sys.stdout.buffer.write(rest) :]
    sys.stdout.buffer.flush()


def hand_over(data: bytes) -> None:
    """Write and, on a pipe, wait until it has been read. Raises `BrokenPipeError` if it never is.

    A write alone proves little: a pipe takes 64 KiB that its reader may leave behind.
    """
    write(data)
    try:
        descriptor = sys.stdout.fileno()
    except OSError:
        return
    if sys.platform == "linux" and stat.S_ISFIFO(os.fstat(descriptor).st_mode):
        _wait_until_read(descriptor)


def _wait_until_read(pipe: int) -> None:
    import fcntl
    import termios

    errors = select.poll()
    errors.register(pipe, select.POLLERR)
    pause_s = _LEAST_PAUSE_S
    while True:
        # In this order, a reader that reads all and then leaves is not taken for one that left.
        reader_left = errors.poll(0)
        if not any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4))):
            return
        if reader_left:
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, _MOST_PAUSE_S)
