"""What a seed decides before its run starts."""

import random
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Self

from tests.sim.faults import KINDS
from tests.sim.history import Group
from tests.sim.jobs.history import SHARDS

_UPGRADE_CHANCE = 0.6
_JOB_CONTROL_CHANCE = 0.3


class StepBack(Enum):
    """How an upgraded node stops before it goes back to old code."""

    KILL = auto()
    """Its peers see its connections close."""
    POWER_CUT = auto()
    """Its peers notice only that its reports have stopped."""


@dataclass(frozen=True)
class Plan:
    names: str
    """One letter for each node."""
    group: Group
    faults: tuple[str, ...] = ()
    """The kinds that the storm uses."""
    old_nodes: tuple[str, ...] = ()
    """In the order of their upgrade. If there are any, the cluster starts on rules 1."""
    by_hold: bool = False
    """The old nodes stand for new code with `--hold-rules 1`, rather than for version 0.1.0."""
    step_back: StepBack | None = None
    controls_jobs: bool = False
    """It has two shards and the workload of `jobs`, in place of reminders and a suspect."""

    @property
    def shards(self) -> int:
        return SHARDS if self.controls_jobs else 1

    @classmethod
    def draw(cls, rng: random.Random) -> Self:
        names = rng.choice(["abc"] * 4 + ["abcde"])
        group = Group("workers", ordered=rng.random() < 0.5, lease_s=rng.choice([0.5, 3600]))
        faults = tuple(rng.sample(KINDS, rng.randint(2, 4)))
        plan = cls(names, group, faults, controls_jobs=rng.random() < _JOB_CONTROL_CHANCE)
        # Job control meets few faults before the activation, so fewer of its runs upgrade.
        if rng.random() >= _UPGRADE_CHANCE / (2 if plan.controls_jobs else 1):
            return plan
        return replace(
            plan,
            old_nodes=tuple(rng.sample(names, rng.randint(1, 3))),
            by_hold=rng.random() < 0.2,
            step_back=rng.choices([None, StepBack.KILL, StepBack.POWER_CUT], [7, 2, 1])[0],
        )
