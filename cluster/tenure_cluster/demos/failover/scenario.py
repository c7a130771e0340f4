"""The failover demo's steps, in order."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Protocol

import grpc

import tenure
from tenure._core.net.rules import JOB_CONTROL
from tenure._io.channels import Channels
from tenure._io.credentials import CredentialOptions
from tenure_cluster.demos.failover import checks
from tenure_cluster.demos.failover.load import Load
from tenure_cluster.demos.failover.report import DemoError, Report
from tenure_proto._statuses import refusal_of
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.broker_pb2 import PollRequest
from tenure_proto.v1.broker_pb2_grpc import BrokerStub

GROUP = "workers"

_HANDED_ON = "the slow job is done"
_LOAD_S = 2
"""How long the load runs before the kill, and again after it."""
_HELD_LEASE_S = 600
_TIMEOUT_S = 60
_POLL_INTERVAL_S = 0.02


class Nodes(Protocol):
    """Three nodes that can be killed and started again, wherever they run."""

    @property
    def addresses(self) -> Mapping[str, str]: ...

    def kill(self, name: str) -> None: ...

    def start(self, name: str) -> None: ...


async def run_scenario(nodes: Nodes, report: Report) -> None:
    """Run every step. Whatever happens, leave all nodes running and the streams removed."""
    address = ",".join(nodes.addresses.values())
    try:
        async with (
            tenure.AsyncClient(address) as client,
            _temporary_stream(client, f"failover-demo-{secrets.token_hex(4)}", report) as stream,
        ):
            await _Scenario(nodes, client, stream, Load(address, stream.name, GROUP), report).run()
    except* (DemoError, tenure.TenureError) as errors:
        for error in errors.exceptions:
            report.abandon(error)


class _Scenario:
    def __init__(
        self,
        nodes: Nodes,
        client: tenure.AsyncClient,
        stream: tenure.StreamInfo,
        load: Load,
        report: Report,
    ) -> None:
        self._nodes = nodes
        self._client = client
        self._stream = stream.name
        self._shard_id = stream.shard_ids[0]
        self._load = load
        self._report = report

    async def run(self) -> None:
        held, letters = await self._prepare_jobs()
        async with self._load.running():
            self._report.say("A producer and two workers start.")
            await self._wait_for_a_confirmation()
            await self._run_load()
            await self._ask_a_follower()

            self._report.step("Kill the leader")
            leader, shard = await self._leader()
            confirmed, killed_at = len(self._load.confirmed), time.monotonic()
            async with _killed(self._nodes, leader, self._report):
                await self._wait_for_new_leader(leader, shard.term, killed_at)
                await self._run_load()
                await self._check_outcome(confirmed, held, letters)
                self._report.step("Bring the dead node back")
                was_at, target = await self._missed_by(leader)
        await self._wait_for_catch_up(leader, was_at, target)

    async def _prepare_jobs(self) -> tuple[tenure.Message, list[tenure.DeadLetter]]:
        """Leave one job leased and one dead, to see whether both survive the failover."""
        say = self._report.say
        self._report.step("Put the cluster to work")
        say("Nodes: " + ", ".join(f"{name} at {at}" for name, at in self._nodes.addresses.items()))
        leader, shard = await self._leader()
        say(f"Stream {self._stream} is on shard {shard.id}, led by {leader} in term {shard.term}.")

        bad = await self._publish_and_take("a job that cannot be done")
        await bad.fail("no such customer")
        say(f"The job at offset {bad.offset} fails for good, and is now a dead letter.")
        held = await self._publish_and_take("a slow job")
        say(f"The job at offset {held.offset} is leased, and will be held through the failover.")
        return held, await self._dead_letters()

    async def _ask_a_follower(self) -> None:
        self._report.step("Ask a follower for work")
        leader, _ = await self._leader()
        follower, address = next(
            (name, at) for name, at in self._nodes.addresses.items() if name != leader
        )
        self._report.say(f"A bare gRPC Broker.Poll to {follower} at {address} gets:")
        answer, refusal = await asyncio.to_thread(_bare_poll, address, self._stream)
        self._report.detail(answer)
        self._report.check(checks.redirected(refusal, leader))

    async def _wait_for_new_leader(self, dead: str, old_term: int, killed_at: float) -> None:
        await self._wait_for_a_confirmation()
        leader, shard = await self._leader()
        if leader == dead or shard.term <= old_term:
            raise DemoError(f"no other node took over: {leader} leads in term {shard.term}")
        gap_ms = self._load.longest_gap_s(since=killed_at) * 1000
        self._report.say(f"Node {leader} is the new leader, in term {shard.term}.")
        self._report.say(f"The longest gap between two confirmed publishes was {gap_ms:,.0f} ms.")

    async def _check_outcome(
        self, confirmed_before: int, held: tenure.Message, letters: list[tenure.DeadLetter]
    ) -> None:
        load, check = self._load, self._report.check
        self._report.step("See what survived, with that node still dead")
        await load.stop_producing()
        check(checks.killed_mid_stream(confirmed_before, len(load.confirmed) - confirmed_before))
        await self._complete(held)
        ledger = await self._drained_ledger()
        check(checks.completed_once(load.confirmed, load.received, load.completed))
        check(checks.dead_letter_survived(letters, await self._dead_letters()))
        check(checks.ledger_balances(ledger, len(load.confirmed)))

    async def _complete(self, held: tenure.Message) -> None:
        """Complete the job that was held, and hand a record on if the cluster can."""
        client, report = self._client, self._report
        if (rules := (await client.status()).rules) < JOB_CONTROL:
            report.check(checks.lease_survived(await _refusal_to_complete(held, None)))
            report.say(f"It hands nothing on, since the cluster runs rules {rules}.")
            return
        # A new stream goes to the emptiest shard, which is most often another one.
        async with _temporary_stream(client, f"{self._stream}-next", report) as target:
            publish = {target.name: [_HANDED_ON]}
            report.say(f"The held job is completed, and hands a record on to {target.name}.")
            refusal = await _refusal_to_complete(held, publish)
            report.check(checks.lease_survived(refusal))
            arrived = [] if refusal else await self._arrivals(target.name)
            shards = self._shard_id, target.shard_ids[0]
            report.check(checks.handed_on_once(_HANDED_ON, arrived, *shards))

    async def _arrivals(self, stream: str) -> list[str]:
        async with _timeout("the record that was handed on"):
            while not (texts := [record.text async for record in self._client.replay(stream)]):
                await asyncio.sleep(_POLL_INTERVAL_S)
        return texts

    async def _missed_by(self, dead: str) -> tuple[int, int]:
        """Return the last entry that the dead node applied, and the last that any node did."""
        shard = await self._shard()
        was_at, target = shard.applied.get(dead, 0), max(shard.applied.values())
        self._report.say(
            f"Node {dead} was last heard at log entry {was_at:,}; the log is at {target:,}."
        )
        return was_at, target

    async def _wait_for_catch_up(self, name: str, was_at: int, target: int) -> None:
        async with _timeout(f"node {name} to catch up"):
            while (now_at := (await self._shard()).applied.get(name, 0)) < target:
                await asyncio.sleep(_POLL_INTERVAL_S)
        self._report.check(checks.caught_up(name, was_at, now_at, target))

    async def _publish_and_take(self, job: str) -> tenure.Message:
        await self._client.publish(self._stream, job)
        messages = await self._client.poll(self._stream, GROUP, lease=_HELD_LEASE_S)
        if not messages:
            raise DemoError("a job was confirmed, but a poll did not find it")
        return messages[0]

    async def _dead_letters(self) -> list[tenure.DeadLetter]:
        return [letter async for letter in self._client.dead_letters(self._stream, GROUP)]

    async def _shard(self) -> tenure.ShardStatus:
        status = await self._client.status()
        return next(shard for shard in status.shards if shard.id == self._shard_id)

    async def _leader(self) -> tuple[str, tenure.ShardStatus]:
        async with _timeout("a leader"):
            while (shard := await self._shard()).leader is None:
                await asyncio.sleep(_POLL_INTERVAL_S)
        return shard.leader, shard

    async def _run_load(self) -> None:
        await asyncio.sleep(_LOAD_S)
        confirmed, completed = len(self._load.confirmed), self._load.completed.total()
        self._report.say(f"So far {confirmed:,} jobs are confirmed and {completed:,} completed.")

    async def _wait_for_a_confirmation(self) -> None:
        # Wait for two: the first may have been sent by a leader that has since died.
        wanted = len(self._load.confirmed) + 2
        async with _timeout("publishes to be confirmed"):
            while len(self._load.confirmed) < wanted:
                await asyncio.sleep(_POLL_INTERVAL_S)

    async def _drained_ledger(self) -> tenure.Ledger:
        async with _timeout("the workers to finish"):
            while True:
                ledger = await self._client.ledger(self._stream, GROUP)
                # The ledger counts a completion a moment before its worker hears of it.
                all_heard = self._load.completed == self._load.received
                if ledger.ready == ledger.inflight == 0 and all_heard:
                    return ledger
                await asyncio.sleep(_POLL_INTERVAL_S)


@asynccontextmanager
async def _temporary_stream(
    client: tenure.AsyncClient, name: str, report: Report
) -> AsyncIterator[tenure.StreamInfo]:
    stream = await client.declare_stream(name)
    try:
        await client.declare_group(stream.name, GROUP)
        yield stream
    finally:
        await client.delete_stream(stream.name)
        report.say(f"Stream {stream.name} is removed.")


@asynccontextmanager
async def _killed(nodes: Nodes, name: str, report: Report) -> AsyncIterator[None]:
    report.say(f"SIGKILL to node {name}, with publishes and completions in flight.")
    # The kill runs in a thread, so that the load continues. Ctrl-C does not stop that thread, so
    # wait for it before the restart: a kill that came second would leave the node dead.
    killing = asyncio.create_task(asyncio.to_thread(nodes.kill, name))
    try:
        await asyncio.shield(killing)
        yield
    finally:
        await killing
        await asyncio.to_thread(nodes.start, name)
        report.say(f"Node {name} is started again, on the data that it had.")


@asynccontextmanager
async def _timeout(what: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            yield
    except TimeoutError:
        raise DemoError(f"waited {_TIMEOUT_S} s for {what}") from None


async def _refusal_to_complete(
    message: tenure.Message, publish: Mapping[str, list[str]] | None
) -> tenure.LeaseLost | None:
    try:
        await message.complete(publish=publish)
    except tenure.LeaseLost as refusal:
        return refusal
    return None


def _bare_poll(address: str, stream: str) -> tuple[str, RefusedError | None]:
    """Poll one node with the generated stub, because the client would hide a redirect."""
    channels = Channels[grpc.Channel](
        grpc, CredentialOptions(None, None, None).load(), lambda _: None
    )
    with channels.borrow(address) as channel:
        broker = BrokerStub(channel)  # type: ignore[no-untyped-call]
        request = PollRequest(stream=stream, group=GROUP)
        try:
            broker.Poll(request, timeout=_TIMEOUT_S, metadata=channels.metadata)
        except grpc.RpcError as error:
            return f"{error.code().name}: {error.details()}", refusal_of(error)
    return "OK", None
