"""What can be seen of a node from outside: its log, its metrics, its files and its memory."""

import contextlib
import json
import re
import sys
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tenure_cluster.local import LocalCluster
from tenure_proto.units import KIB
from tests.cluster.wire import Wire
from tests.waiting import until

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@contextlib.contextmanager
def running(directory, **options):
    """A cluster of processes, none of which may leave a traceback in its log."""
    nodes = LocalCluster(directory, **options)
    try:
        with nodes:
            yield nodes
    finally:
        logs = {name: nodes.log_file(name).read_text() for name in nodes.names}
        for name, log in logs.items():
            print(f"--- node {name}\n{log}")
    assert [name for name, log in logs.items() if "Traceback" in log] == []


def events(cluster, name, event):
    """The lines of a node's log that tell of an event."""
    lines = cluster.log_file(name).read_text().split("\n")[:-1]
    parsed = (json.loads(line) for line in lines if line.startswith("{"))
    return [line for line in parsed if line["event"] == event]


def scrape_text(address):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{address}/metrics") as response:
        return response.read().decode()


def scrape(address):
    families = text_string_to_metric_families(scrape_text(address))
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


def last_words(cluster, name):
    """Wait for a node to fail, and return its last line."""
    until(lambda: cluster.processes[name].poll() is not None)
    assert cluster.stop(name) == 1
    return cluster.log_file(name).read_text().splitlines()[-1]


def wait_for_first_choice(cluster):
    """Wait until node a leads shard 0, so that the leadership is not handed to it in a test."""
    with contextlib.closing(Wire(cluster.addresses["a"])) as wire:
        until(lambda: wire.status().shards[0].leader == "a")


def wait_until_applied(cluster):
    """Wait until every running node has applied all that any of them has by now."""
    wanted = [max(each) for each in zip(*_applied(cluster), strict=True)]
    until(
        lambda: all(
            have >= want
            for node in _applied(cluster)
            for have, want in zip(node, wanted, strict=True)
        )
    )


def _applied(cluster):
    for name in cluster.processes:
        with contextlib.closing(Wire(cluster.addresses[name])) as wire:
            status = wire.status()
        replicas = (each for shard in (status.catalog, *status.shards) for each in shard.replicas)
        yield [each.applied for each in replicas if each.node == name]


def size_of(directory, pattern="*"):
    """A file with several names counts once."""
    sizes = {}
    for path in directory.rglob(pattern):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def count_elections(cluster):
    return sum(len(events(cluster, name, "elected leader")) for name in cluster.names)


def peak_memory(cluster, name):
    """Raises `ProcessLookupError` if the node has exited."""
    process = cluster.processes[name]
    status = Path(f"/proc/{process.pid}/status").read_text() if process.poll() is None else ""
    if (found := re.search(r"VmHWM:\s*(\d+)", status)) is None:
        raise ProcessLookupError(name)
    return int(found[1]) * KIB


def watch_memory(cluster, name):
    """Return a function that says how far the node's memory has been above what it is now."""
    Path(f"/proc/{cluster.processes[name].pid}/clear_refs").write_text("5")
    before = peak_memory(cluster, name)
    return lambda: peak_memory(cluster, name) - before
