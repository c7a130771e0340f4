import os
import subprocess
import sys

import pytest

from tests.cluster.raft.chaos import ChangingChaos, Chaos


@pytest.mark.parametrize("seed", range(4))
def test_random_faults_lose_no_confirmed_write(tmp_path, seed):
    chaos = Chaos(tmp_path, seed)
    chaos.run()
    assert len(chaos.group.confirmed) > 20
    chaos.group.cut_power(list(chaos.group.members))


@pytest.mark.parametrize("seed", range(6))
def test_random_changes_of_members_among_faults_lose_no_confirmed_write(tmp_path, seed):
    chaos = ChangingChaos(tmp_path, seed)
    chaos.run(rounds=20)
    assert len(chaos.group.confirmed) > 10
    assert chaos.group.committed.version > 3
    chaos.group.cut_power(list(chaos.group.members))


@pytest.mark.parametrize("options", [[], ["--changing"]], ids=["fixed", "changing"])
def test_a_seed_replays_in_any_process(pytestconfig, options):
    def run(hash_seed):
        return subprocess.check_output(
            [sys.executable, "-m", "tests.cluster.raft.chaos", *options, "4"],
            cwd=pytestconfig.rootpath,
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
        )

    assert run("1") == run("2") != b""
