"""A log that cannot be written."""

import contextlib
import os
import queue
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import tenure
from tenure_cluster.local import free_ports
from tenure_cluster.server.log_output import MAX_BACKLOG_BYTES, LogOutput


@pytest.fixture
def full_pipe():
    """Its ends as files. It holds newlines, and a write to it would block."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writing, b"\n" * 512)
    os.set_blocking(writing, True)
    with os.fdopen(reading) as reader, os.fdopen(writing, "w") as writer:
        yield reader, writer


@contextlib.contextmanager
def serving(directory, redirection="", stderr=None):
    """A node that has taken a publish, and that must exit 0 at SIGTERM."""
    address = f"127.0.0.1:{free_ports(1)[0]}"
    run = f"exec tenure-server run --listen {address} --data-dir data {redirection}"
    with subprocess.Popen(["sh", "-c", run], cwd=directory, stderr=stderr) as node:
        try:
            with tenure.Client(address) as client:
                assert client.publish("jobs", "x", timeout=30).offset == 0
            yield node
            node.send_signal(signal.SIGTERM)
            assert node.wait(30) == 0
        finally:
            node.kill()


def test_a_node_serves_while_its_logs_reader_stalls_and_loses_no_line(tmp_path, full_pipe):
    reader, writer = full_pipe
    with serving(tmp_path, stderr=writer):
        assert any('"node started"' in line for line in reader)


def test_a_node_serves_after_its_logs_reader_has_gone(tmp_path, full_pipe):
    reader, writer = full_pipe
    reader.close()
    with serving(tmp_path, stderr=writer) as node:
        assert node.poll() is None


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full and /proc")
@pytest.mark.parametrize(
    ("redirection", "log"), [("2>/dev/full", "/dev/full"), ("<&- >&- 2>&-", "/dev/null")]
)
def test_a_node_serves_with_a_full_or_closed_log(tmp_path, redirection, log):
    with serving(tmp_path, redirection) as node:
        assert Path(f"/proc/{node.pid}/fd/2").readlink() == Path(log)


def test_lines_past_the_backlog_are_dropped_whole_and_counted(full_pipe):
    reader, writer = full_pipe
    reports = queue.Queue()
    output = LogOutput(writer.fileno(), reports.put)
    line_bytes = 8192
    kept = MAX_BACKLOG_BYTES // line_bytes
    lines = [f"{number:{line_bytes - 1}}\n" for number in range(kept + 7)]
    for line in lines:
        output.write(line)

    read = (line for line in reader if line != "\n")
    assert [next(read) for _ in range(kept)] == lines[:kept]
    assert reports.get(timeout=30) == 7
    output.write("later\n")
    assert next(read) == "later\n"
