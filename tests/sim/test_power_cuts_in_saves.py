"""Few seeds cut the power just as a save gives up a payload file, so this run aims at that."""

import asyncio
import random

import pytest

from tenure_broker.storage.payload_files import PayloadFiles
from tests.sim.history import Group
from tests.sim.plan import Plan
from tests.sim.simulation import SimulatedCluster

_CUTS = 4
_save = PayloadFiles.save


def cut_power_in_saves(monkeypatch, *, remove_early):
    plan = Plan("abc", Group("workers", ordered=False, lease_s=30))
    with SimulatedCluster(plan, random.Random(0)) as cluster:
        victim, cuts = cluster.machines[-1], []

        def restart():
            victim.cut_power()
            victim.start()
            cuts.append(cluster.loop.time())

        def save(files):
            _save(files)
            if files._to_remove and files._directory.is_relative_to(victim.directory):
                cluster.loop.call_soon(restart)
            if remove_early:
                files.make_durable()

        async def story():
            client, _ = cluster.start()
            await client.declare_stream("jobs", max_age=2)
            for _ in range(200):
                await client.publish("jobs", bytes(1000))
                await asyncio.sleep(0.1)
                if len(cuts) >= _CUTS:
                    return

        monkeypatch.setattr(PayloadFiles, "save", save)
        cluster.loop.run(story())
        cluster.witness.check_rebuilds()
        assert len(cuts) >= _CUTS


def test_no_sound_files_are_set_aside(monkeypatch):
    cut_power_in_saves(monkeypatch, remove_early=False)


def test_a_file_that_is_removed_before_the_save_is_durable_is_caught(monkeypatch):
    with pytest.raises(AssertionError, match="false damage"):
        cut_power_in_saves(monkeypatch, remove_early=True)
