"""Test runs on one machine keep off each other's ports."""

import subprocess
import sys

from tenure_cluster import local

_PICK_FROM = """
from tenure_cluster import local
local.random.SystemRandom.sample = lambda *_: {}
print(*local.free_ports(1))
"""


def test_another_process_passes_over_a_port_that_is_picked_and_not_yet_in_use():
    [claimed] = local.free_ports(1)
    program = "from tenure_cluster.local import free_ports; print(*free_ports(1))"
    unclaimed = int(subprocess.check_output([sys.executable, "-c", program]))

    program = _PICK_FROM.format([claimed, unclaimed])

    assert int(subprocess.check_output([sys.executable, "-c", program])) == unclaimed
