"""One run: a cluster, its clients and a storm, all decided by one seed."""

import asyncio
import logging
import random
import tempfile
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any, Self

import pytest
import structlog

from tenure._api import async_client
from tenure_broker.log import batch_cache, batch_store
from tenure_broker.queue import transitions
from tenure_broker.storage import payload_files, snapshot, tables
from tenure_cluster.config.formation import Formation
from tenure_cluster.config.placement import Placement
from tenure_cluster.raft.storage import segment
from tenure_proto._rules import NEWEST
from tenure_proto.formats import DamagedError
from tenure_proto.units import SECOND_MS
from tests.broker.small_index import shrink_id_index
from tests.cluster.raft import disk
from tests.sim.checks import violations
from tests.sim.client import SimulatedClient
from tests.sim.faults import Storm
from tests.sim.jobs import checks as job_checks
from tests.sim.jobs.workload import JobWorkload, declare_controlled
from tests.sim.knockouts import Patch
from tests.sim.loop import SimulatedLoop
from tests.sim.machine import Machine
from tests.sim.membership import checks as member_checks
from tests.sim.membership.faults import MovingStorm
from tests.sim.membership.margins import Margins
from tests.sim.membership.operator import Operator
from tests.sim.plan import Plan
from tests.sim.reminders import Reminders, declare_reminders
from tests.sim.rollout import Rollout
from tests.sim.suspects import declare_suspects, run_suspect
from tests.sim.wires import Wires, address_of
from tests.sim.witness import Witness
from tests.sim.workload import NoProgressError, Pace, Workload, declare

_CLIENTS = ["client1", "client2"]
_PACE = Pace(pause_s=0.6, batch=3, keys=2, lapses=0.1)
_SLOW_PACE = _PACE._replace(pause_s=1.2)
"""For the runs whose time goes to job control."""
_ACTIVATION_S, _CONTROLLED_S = 5.0, 2.0
"""How long a storm may wait for the first limits, and how long it then goes on at least."""
_PATIENCE_S = 30.0
_STORY_S = 120.0
_SECTOR_BYTES = 64
"""Most frames are smaller than a real sector, and so could not be torn."""
_MEMORY = Path("/dev/shm")


@dataclass
class Result:
    seed: int
    error: Exception | None
    digest: str
    """Of all that the nodes applied and the clients saw, and when."""
    faults: Counter[str]
    counts: Counter[str]

    def describe_failure(self) -> str:
        return (
            f"seed {self.seed} failed: {type(self.error).__name__}: {self.error}\n"
            f"  replay it with: ./run python -m tests.sim --replay {self.seed}"
        )


def plan_of(seed: int) -> Plan:
    plan, _ = _draw(seed)
    return plan


def seeds_where(wanted: Callable[[Plan], object], first: int = 0) -> Iterator[int]:
    return (seed for seed in count(first) if wanted(plan_of(seed)))


def _draw(seed: int) -> tuple[Plan, random.Random]:
    """The odd seeds change the members."""
    rng = random.Random(seed)
    plan = Plan.draw(rng)
    return plan.with_changing_members(rng) if seed % 2 else plan, rng


def simulate(seed: int, *, patches: Iterable[Patch] = (), verbose: bool = False) -> Result:
    """`patches` change the product for the run, but not for forming the cluster before it."""
    plan, rng = _draw(seed)
    files = _formed(plan.at_forming())
    faults: Counter[str] = Counter()
    with (
        pytest.MonkeyPatch.context() as product,
        SimulatedCluster(plan, rng, verbose=verbose) as cluster,
    ):
        for patch in patches:
            product.setattr(*patch)
        cluster.restore(files)
        try:
            cluster.loop.run(cluster.weather_storm(faults))
            error = None
        except Exception as failure:
            error = failure
        counts = cluster.witness.counts
        where = "that change members, from" if plan.story else "on"
        counts[f"runs {where} {len(plan.names)} node{'s' * (len(plan.names) > 1)}"] += 1
        counts[f"runs with {'an ordered' if plan.group.ordered else 'a plain'} group"] += 1
        counts["runs with job control"] += plan.controls_jobs
        if plan.old_nodes:
            counts[f"runs that {'lift a hold' if plan.by_hold else 'upgrade'}"] += 1
        return Result(seed, error, cluster.witness.trace.hexdigest(), faults, +counts)


@cache
def _formed(plan: Plan) -> dict[Path, bytes]:
    """The files of a cluster that has the streams and groups. Forming costs as much as a run."""
    with SimulatedCluster(plan, random.Random(0)) as cluster:
        cluster.loop.run(cluster.form())
        paths = sorted([*cluster.root.glob("*/*/current/**/*"), *cluster.root.glob("*/node.json")])
        return {
            path.relative_to(cluster.root): path.read_bytes() for path in paths if path.is_file()
        }


class SimulatedCluster:
    def __init__(self, plan: Plan, rng: random.Random, *, verbose: bool = False) -> None:
        self._plan, self._rng, self._verbose = plan, rng, verbose

    def __enter__(self) -> Self:
        self._stack = stack = ExitStack()
        # In memory a flush costs nothing.
        scratch = tempfile.TemporaryDirectory(dir=_MEMORY if _MEMORY.is_dir() else None)
        self.root = Path(stack.enter_context(scratch))
        self.loop = SimulatedLoop()
        plan = self._plan
        formation = Formation(tuple(plan.names), plan.shards, plan.replicas or len(plan.names))
        founding = Placement.of(formation, {name: address_of(name) for name in plan.names})
        self.witness = Witness(self.loop.time, founding, verbose=self._verbose)
        self.witness.rules.old_nodes.update(self._plan.old_nodes)
        stack.enter_context(_scaled_down())
        stack.enter_context(_logs_heard(self.witness, self.loop))
        stack.enter_context(closing(self.loop))
        self._wires = Wires(self.loop, self._rng)
        for name in plan.names:
            shared = formation, self.root, self._wires, self.witness, self._rng
            Machine(name, *shared, by_hold=plan.by_hold)
        self._margins = Margins(self.witness.members, self._wires.machines)
        stack.callback(self._cut_all_power)
        return self

    @property
    def machines(self) -> list[Machine]:
        """Those that are members."""
        return list(filter(self.witness.members.is_member, self._wires.machines.values()))

    def _cut_all_power(self) -> None:
        for machine in self._wires.machines.values():
            machine.kept_down = True
            machine.cut_power()

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def restore(self, files: dict[Path, bytes]) -> None:
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)

    async def form(self) -> None:
        client, _ = self.start()
        if self._plan.controls_jobs:
            await declare_controlled(client)
        elif not self._plan.story:
            await self._declare_suspects_long_ago(client)
            await declare_reminders(client)
        await declare(client, [self._plan.group], shards=self._plan.shards)
        await self._converge()
        for machine in self.machines:
            machine.kill()

    async def _declare_suspects_long_ago(self, client: SimulatedClient) -> None:
        """Each run repeats these same seconds, and none may pass for the suspect's publish."""
        for machine in self.machines:
            machine.wall_error_s = -10_000
        await declare_suspects(client)
        for machine in self.machines:
            machine.wall_error_s = 0

    async def weather_storm(self, faults: Counter[str]) -> None:
        clients = self.start()
        if self._plan.story:
            self._operator = Operator(
                clients[0], self._wires, self._margins, self.witness, self._rng
            )
            self.loop.spawn(self._operator.tend())
        if self._plan.controls_jobs:
            await self._control_jobs(clients, faults)
        elif self._plan.story:
            await self._work(clients, _PACE, faults, self._roll_out, lambda: None)
        else:
            await self._remind_and_suspect(clients, faults)
        if self._plan.story:
            await self._check_members(clients[1])
        self.witness.check_rebuilds()

    async def _remind_and_suspect(
        self, clients: list[SimulatedClient], faults: Counter[str]
    ) -> None:
        reminders = Reminders(clients[0], self.machines, self.witness, self._rng)
        producer, worker = self.loop.spawn(reminders.produce()), self.loop.spawn(reminders.work())
        calm = asyncio.Event()
        suspect = self.loop.spawn(run_suspect(clients, self.witness, calm))
        await self._work(clients, _PACE, faults, self._roll_out, producer.cancel)
        calm.set()
        await suspect
        await self.until(reminders.all_due_jobs_ran, "delayed job lost: it never ran")
        await self.until(reminders.logs_are_empty, "retention stuck: finished jobs are still kept")
        worker.cancel()
        await self._converge()
        reminders.check_kept()

    async def _control_jobs(self, clients: list[SimulatedClient], faults: Counter[str]) -> None:
        seen = self.witness.jobs
        clients[1].assume_newest_rules()
        jobs = JobWorkload(clients, self.loop, self.witness, self._rng)
        running = self.loop.spawn(jobs.run())

        async def meet_job_control() -> None:
            await self._roll_out()
            with suppress(TimeoutError):
                await asyncio.wait_for(jobs.has_limits.wait(), _ACTIVATION_S)
            await asyncio.sleep(_CONTROLLED_S)

        await self._work(clients, _SLOW_PACE, faults, meet_job_control, jobs.calm.set)
        await self.until(running.done, "jobs stuck: the controlled group has not drained")
        now_ms = min(machine.wall_s() for machine in self.machines) * SECOND_MS
        await self.until(lambda: seen.slots.next_ms > now_ms, "schedule stuck: a slot is overdue")
        await jobs.stop_schedule()
        await self.until(lambda: not seen.outboxes.total(), "outbox stuck: records still wait")
        await jobs.read_back()
        self.witness.note(repr((seen.history.settlements, seen.history.endings)))
        found = job_checks.violations(seen.history, self.witness.counts)
        assert not found, "\n".join(found[:5])
        await self._converge()

    async def _work(
        self,
        clients: list[SimulatedClient],
        pace: Pace,
        faults: Counter[str],
        during_storm: Callable[[], Coroutine[Any, Any, None]],
        after_storm: Callable[[], object],
    ) -> None:
        """Run the main workload through the storm, check it, and wait for the newest rules."""
        workload = Workload(clients, [self._plan.group], pace, self._rng)
        new_storm = partial(MovingStorm, self._margins) if self._plan.story else Storm
        storm = new_storm(self._wires, _CLIENTS, workload, self.witness, self._rng)

        async def meanwhile() -> None:
            await asyncio.gather(during_storm(), self._operate())

        async def blow() -> None:
            await storm.blow(self._plan.faults, self.loop.spawn(meanwhile()))
            if self._plan.story:
                await self._settle()
            after_storm()

        try:
            await workload.run(blow, _PATIENCE_S)
        finally:
            faults.update(storm.injected)
            self.witness.counts.update(workload.history.counts())
        history, [seen] = workload.history, workload.history.groups
        for event in (*history.publishes, *seen.holds, *seen.readings, *history.log):
            self.witness.note(repr(event))
        found = violations(history)
        assert not found, "\n".join(found[:5])
        await self.until(self._has_newest_rules, "not activated: a replica still has old rules")

    async def _roll_out(self) -> None:
        founders = {name: self._wires.machines[name] for name in self._plan.names}
        await Rollout(self._plan, founders, self.witness, self._rng).run()

    async def _operate(self) -> None:
        if self._plan.story:
            try:
                await asyncio.wait_for(getattr(self._operator, self._plan.story)(), _STORY_S)
            except TimeoutError:
                raise NoProgressError("no progress: the operator's commands wait") from None

    async def _settle(self) -> None:
        def is_settled() -> bool:
            return self.witness.members.placement.is_settled

        await self.until(is_settled, "not settled: a move has not ended")
        await self._operator.finish()
        await self.until(is_settled, "not settled: a move has not ended")

    async def _check_members(self, client: SimulatedClient) -> None:
        await member_checks.use_every_shard(client, self.witness.members.placement.shards)
        await member_checks.bring_back(self._operator.removed_machines(), self.machines)
        await self._converge()
        self._operator.check_model()
        found = list(member_checks.misplacements(self.witness.members.placement, self.machines))
        assert not found, "\n".join(found[:5])

    def start(self) -> list[SimulatedClient]:
        for machine in self.machines:
            machine.start()
        return [SimulatedClient(name, self._wires, self._rng) for name in _CLIENTS]

    async def _converge(self) -> None:
        """Wait until every replica takes part and is up to date, and compare all their rows."""
        await self.until(self._agree, "no progress: a replica has not caught up")

    async def until(self, condition: Callable[[], bool], failure: str) -> None:
        deadline = self.loop.time() + _PATIENCE_S
        while not condition():
            if self.loop.time() > deadline:
                raise NoProgressError(failure)
            await asyncio.sleep(0.03)

    def _has_newest_rules(self) -> bool:
        nodes = [machine.process.node for machine in self.machines if machine.process]
        hosts = [host for node in nodes for host in node.hosts.all.values()]
        return all(host.replica.machine.rules == NEWEST for host in hosts)

    def _agree(self) -> bool:
        placement = self.witness.members.placement
        if not member_checks.holdings_match(placement, self.machines):
            return False
        holders = {
            shard: [each.process for each in self.machines if shard in each.process.node.hosts.all]
            for shard in placement.groups
        }
        for shard, processes in holders.items():
            hosts = [process.node.hosts.all[shard] for process in processes]
            ends = {end for host in hosts for end in (host.applied_index, host.replica.last_index)}
            if len(ends) > 1 or not all(host.replica.leader for host in hosts):
                return False
        for shard, processes in holders.items():
            rows = []
            for process in processes:
                state = process.node.hosts.all[shard].replica.machine
                try:
                    state.save()
                    rows.append(list(state.export()))
                except DamagedError as error:
                    process.pass_event(process.stepper.report_damage, error)
                    return False
            assert all(each == rows[0] for each in rows), f"diverged: the rows of shard {shard}"
        return True


@contextmanager
def _scaled_down() -> Iterator[None]:
    """Shrink the constants that no option reaches."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "PAGE_BYTES", 1024)
        patch.setattr(segment, "_SECTOR_BYTES", _SECTOR_BYTES)
        patch.setattr(disk, "SECTOR_BYTES", _SECTOR_BYTES)
        patch.setattr(snapshot, "CHUNK_BYTES", 8192)
        patch.setattr(batch_cache, "NEWEST_BYTES", 2048)
        patch.setattr(batch_store, "LARGE_BYTES", 32)
        patch.setattr(batch_store, "MOVED_BYTES_PER_SAVE", 64)
        patch.setattr(payload_files, "SPARE_BYTES", 4096)
        patch.setattr(transitions, "TAKEOVER_GRACE_MS", 500)
        shrink_id_index(patch)
        # It is measured on the real clock, which would make runs differ.
        patch.setattr(async_client, "_YIELD_EVERY_S", float("inf"))
        yield


@contextmanager
def _logs_heard(witness: Witness, loop: SimulatedLoop) -> Iterator[None]:
    """Give the nodes' logs to the witness. The client logs an error only for a bug of its own."""

    def hear_client(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            loop.fail(AssertionError(f"{record.getMessage()}: {record.exc_info}"))
        return False

    before, client_log = structlog.get_config(), logging.getLogger("tenure")
    structlog.configure(processors=[witness.hear_log], cache_logger_on_first_use=False)
    client_log.addFilter(hear_client)
    try:
        yield
    finally:
        client_log.removeFilter(hear_client)
        structlog.configure(**before)
