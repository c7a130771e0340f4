"""Running the operations of one entry, by handing each command to its module in `commands`."""

from collections.abc import Iterable

from tenure_broker.commands import amend, bulk
from tenure_broker.commands.activate import activate
from tenure_broker.commands.append import Appends
from tenure_broker.commands.configure import configure, seek
from tenure_broker.commands.grant import grant
from tenure_broker.commands.hand_on import HandOns
from tenure_broker.commands.settle import MAX_LOST_SPANS, settle
from tenure_broker.effects import Effects, Granted, Result
from tenure_broker.outbox import Outbox
from tenure_broker.queue import transitions
from tenure_broker.queue.context import Context
from tenure_broker.queue.group import Group
from tenure_broker.queue.streams import Streams
from tenure_broker.schedules import Schedules
from tenure_broker.sessions import Sessions
from tenure_broker.storage.budget import Budget
from tenure_proto.refusals import RefusedError, invalid, not_found, quoted
from tenure_proto.tokens import LeaseId, parse_lease
from tenure_proto.v1.commands_pb2 import (
    Answer,
    Append,
    Appended,
    Cancel,
    Command,
    Outcome,
    Reschedule,
    Seek,
    Sweep,
    Write,
)
from tenure_proto.v1.log_pb2 import Configure, Grant, Operation


class Operations:
    """Lasts for one entry, whose operations share its budgets and its effects."""

    def __init__(
        self,
        context: Context,
        streams: Streams,
        sessions: Sessions,
        outbox: Outbox,
        schedules: Schedules,
        effects: Effects,
    ) -> None:
        self._context = context
        self._streams = streams
        self._sessions = sessions
        self._outbox = outbox
        self._schedules = schedules
        self._effects = effects
        self._append_budget = Budget.steps(2)
        self._sweep_budget = Budget.steps()
        self._expiry_budget = Budget.steps(4)
        self._appends = Appends(context, self._append_budget, effects)
        self._hand_ons = HandOns(context, streams, self._appends, outbox)

    def run_all(self, operations: Iterable[Operation]) -> None:
        self._effects.results += map(self._run, operations)
        self._appends.store_all()

    def _run(self, operation: Operation) -> Result:
        match kind := operation.WhichOneof("kind"):
            case "write":
                session, write = operation.write.session, operation.write.write
                if session:
                    return self._sessions.write(session, write, self._write)
                return self._write(write)
            case "receive":
                return self._hand_ons.receive(operation.receive)
            case "fire":
                return self._hand_ons.fire(self._schedules, operation.fire)
        self._appends.store_all()
        match kind:
            case "grant":
                return self._grant(operation.grant)
            case "relayed":
                self._outbox.remove(operation.relayed)
            case "open_session":
                return self._sessions.open()
            case "activate":
                activate(self._context, operation.activate.rules)
            case _:
                assert kind == "configure"
                self._configure(operation.configure)
        return None

    def _write(self, write: Write) -> Answer:
        answer = Answer(sequence=write.sequence)
        lookups = Budget(MAX_LOST_SPANS)
        for command in write.commands:
            # Filled in place: a message that is passed to a constructor is encoded and decoded.
            outcome = answer.outcomes.add()
            try:
                self._command(command, outcome, lookups)
            except RefusedError as error:
                outcome.refused.CopyFrom(error.to_proto())
        return answer

    def _command(self, command: Command, outcome: Outcome, lookups: Budget) -> None:
        match kind := command.WhichOneof("kind"):
            case "append":
                self._append(command.append, outcome.appended)
            case "settle":
                lease_id = parse_lease(command.settle.lease)
                group = self._group_of(lease_id)
                outcome.settled.CopyFrom(settle(group, lease_id, command.settle, lookups))
            case "sweep":
                group = self._named_group(command.sweep)
                outcome.swept.CopyFrom(bulk.sweep(group, command.sweep, self._sweep_budget))
            case "refused":
                outcome.refused.CopyFrom(command.refused)
            case _ if kind is not None and self._context.rules >= 2:
                self._control(command, outcome, lookups)
            case _:
                raise invalid("the command is empty")

    def _control(self, command: Command, outcome: Outcome, lookups: Budget) -> None:
        """Run one of the commands that rules 2 added."""
        budget = self._append_budget
        match command.WhichOneof("kind"):
            case "complete":
                lease_id = parse_lease(command.complete.lease)
                group = self._group_of(lease_id)
                settled = self._hand_ons.complete(group, lease_id, command.complete, lookups)
                outcome.settled.CopyFrom(settled)
            case "cancel":
                group = self._named_group(command.cancel)
                outcome.changed.changed = amend.cancel(group, command.cancel.offset, budget)
            case "reschedule":
                group = self._named_group(command.reschedule)
                outcome.changed.changed = amend.reschedule(group, command.reschedule, budget)
            case _:
                group = self._named_group(command.seek)
                seek(self._streams, group, command.seek.start, self._effects, budget)
                outcome.changed.changed = True

    def _append(self, command: Append, appended: Appended) -> None:
        stream = self._streams.reschedule(self._streams.named(command.stream))
        if command.stream_id not in (0, stream.id):
            raise not_found(f"stream {quoted(stream.name)} was deleted and declared anew")
        self._appends.append(stream, command.batch, appended)

    def _grant(self, command: Grant) -> Granted:
        group = self._group(command.group_id)
        if group is None:
            return Granted(refused=not_found("the group has been deleted").to_proto())
        # A grant waits for this, and records may expire faster than the timer drops them.
        transitions.drop_expired(group, self._expiry_budget)
        try:
            lease = grant(group, command)
        except RefusedError as error:
            return Granted(refused=error.to_proto())
        return Granted(str(lease.id) if lease else None)

    def _configure(self, change: Configure) -> None:
        # The catalog sends a change again until it is confirmed, so old versions do arrive.
        if change.version <= self._context.state.catalog_version:
            return
        self._context.state.catalog_version = change.version
        match change.WhichOneof("change"):
            case "schedule":
                self._schedules.declare(change.schedule)
            case "delete_schedule_id":
                self._schedules.delete(change.delete_schedule_id)
            case "delete_stream_id":
                self._schedules.delete_of_stream(change.delete_stream_id)
        configure(self._streams, change, self._effects, self._append_budget)

    def _named_group(self, command: Sweep | Cancel | Reschedule | Seek) -> Group:
        self._appends.store_all()
        return self._changing(self._streams.named(command.stream).group(command.group))

    def _group_of(self, lease_id: LeaseId) -> Group | None:
        is_ours = lease_id.shard == self._context.shard_id
        return self._group(lease_id.group_id) if is_ours else None

    def _group(self, group_id: int) -> Group | None:
        group = self._streams.group(group_id)
        return self._changing(group) if group else None

    def _changing(self, group: Group) -> Group:
        """Note that a group's timer and its waiting consumers may need another look."""
        self._streams.reschedule(self._streams.stream_of(group))
        self._effects.groups.add(group.id)
        return group
