"""A lone node without sockets, whose steps and clock the test drives."""

import random

from tenure_cluster.config.clocks import Clocks
from tenure_cluster.config.formation import Formation
from tenure_cluster.config.policy import Policy
from tenure_cluster.node.node import Node


class SteppedNode:
    def __init__(self, shards=1):
        self.now = 1.0
        self.node = Node(
            "a",
            Formation(("a",), shards=shards, replicas=1),
            {"a": "a:1"},
            None,
            policy=Policy(),
            clocks=Clocks(*[lambda: self.now] * 3),
            rng=random.Random(0),
            wake=lambda: None,
        )
        self.run(1)
        self.leaders = [host.leader for host in self.node.hosts.shards.values()]

    def step(self):
        """Take one step, and return the time of the next."""
        stepper = self.node.stepper
        stepper.advance()
        stepper.take_messages()
        for shard, job in stepper.take_flushes():
            stepper.flush_done(shard, job, None, 0)
        stepper.apply()
        for shard, _ in stepper.take_jobs():
            stepper.job_done(shard, None)
        return stepper.next_step()

    def run(self, seconds=0):
        """Take every step that falls due within this time."""
        end = self.now + seconds
        while (due_at := self.step()) <= end:
            self.now = max(self.now, due_at)
        self.now = end
