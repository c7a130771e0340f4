"""What a seed decides before its run starts."""

import random
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Self

from tests.sim.faults import KINDS
from tests.sim.history import Group
from tests.sim.jobs.history import SHARDS
from tests.sim.membership.faults import KINDS as MOVING_KINDS

_UPGRADE_CHANCE = 0.6
_JOB_CONTROL_CHANCE = 0.3
_FORMATIONS = (("a", 1), ("a", 1), ("abc", 3), ("abc", 3), ("abc", 3), ("abc", 1), ("abcde", 3))
"""The nodes and replicas that a run which changes members may start with."""
_STORIES = ("wander",) * 4 + ("replace_founders", "there_and_back")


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
    story: str = ""
    """The method of `Operator` that changes the members, if they change."""
    replicas: int = 0
    """Of each shard at the start, if fewer than the nodes."""

    @property
    def shards(self) -> int:
        return SHARDS if self.controls_jobs else 1

    def at_forming(self) -> Self:
        """Without what makes no difference to the files that a run starts from."""
        old_nodes, story = tuple(self.names) if self.old_nodes else (), self.story and "wander"
        return replace(
            self, faults=(), old_nodes=old_nodes, by_hold=False, step_back=None, story=story
        )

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

    def with_changing_members(self, rng: random.Random) -> Self:
        names, replicas = rng.choice(_FORMATIONS)
        story = rng.choice(_STORIES)
        if story == "replace_founders":
            names = names[:3]
        # Members change only under rules 2, so fewer of these runs upgrade.
        old_nodes = [name for name in self.old_nodes if name in names and rng.random() < 0.4]
        # Whatever else it draws, every other run wipes disks.
        faults = [*self.faults, *rng.sample(MOVING_KINDS, rng.randint(0, 2))]
        faults += ["wipe"] * rng.randint(0, 1)
        return replace(
            self,
            names=names,
            replicas=replicas,
            story=story,
            # Such a run takes twice as long, so there are fewer.
            controls_jobs=self.controls_jobs and rng.random() < 0.3,
            faults=tuple(faults),
            old_nodes=tuple(old_nodes),
            step_back=self.step_back if old_nodes and len(names) > 1 else None,
        )
