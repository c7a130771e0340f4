"""Running the operations of one entry, by handing each command to its module in `commands`."""

from collections.abc import Iterable

from tenure_broker.commands import bulk
from tenure_broker.commands.activate import activate
from tenure_broker.commands.append import Appends
from tenure_broker.commands.configure import configure
from tenure_broker.commands.grant import grant
from tenure_broker.commands.settle import MAX_LOST_SPANS, settle
from tenure_broker.effects import Effects, Granted, Result
from tenure_broker.queue.context import Context
from tenure_broker.queue.group import Group
from tenure_broker.queue.streams import Streams
from tenure_broker.sessions import Sessions
from tenure_broker.storage.budget import Budget
from tenure_proto.refusals import RefusedError, invalid, not_found, quoted
from tenure_proto.tokens import parse_lease
from tenure_proto.v1.commands_pb2 import Answer, Append, Appended, Command, Outcome, Write
from tenure_proto.v1.log_pb2 import Configure, Grant, Operation


class Operations:
    """Lasts for one entry, whose operations share its budgets and its effects."""

    def __init__(
        self, context: Context, streams: Streams, sessions: Sessions, effects: Effects
    ) -> None:
        self._context = context
        self._streams = streams
        self._sessions = sessions
        self._effects = effects
        self._append_budget = Budget.steps(2)
        self._sweep_budget = Budget.steps()
        self._appends = Appends(context, self._append_budget, effects)

    def run_all(self, operations: Iterable[Operation]) -> None:
        self._effects.results += map(self._run, operations)
        self._appends.store_all()

    def _run(self, operation: Operation) -> Result:
        kind = operation.WhichOneof("kind")
        if kind == "write":
            session, write = operation.write.session, operation.write.write
            return (
                self._sessions.write(session, write, self._write) if session else self._write(write)
            )
        self._appends.store_all()
        match kind:
            case "grant":
                return self._grant(operation.grant)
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
        match command.WhichOneof("kind"):
            case "append":
                self._append(command.append, outcome.appended)
            case "settle":
                lease_id = parse_lease(command.settle.lease)
                is_ours = lease_id.shard == self._context.shard_id
                group = self._group(lease_id.group_id) if is_ours else None
                outcome.settled.CopyFrom(settle(group, lease_id, command.settle, lookups))
            case "sweep":
                self._appends.store_all()
                sweep = command.sweep
                swept = self._changing(self._streams.named(sweep.stream).group(sweep.group))
                outcome.swept.CopyFrom(bulk.sweep(swept, sweep, self._sweep_budget))
            case "refused":
                outcome.refused.CopyFrom(command.refused)
            case _:
                raise invalid("the command is empty")

    def _append(self, command: Append, appended: Appended) -> None:
        stream = self._streams.reschedule(self._streams.named(command.stream))
        if command.stream_id not in (0, stream.id):
            raise not_found(f"stream {quoted(stream.name)} was deleted and declared anew")
        self._appends.append(stream, command.batch, appended)

    def _grant(self, command: Grant) -> Granted:
        group = self._group(command.group_id)
        if group is None:
            return Granted(refused=not_found("the group has been deleted").to_proto())
        try:
            lease = grant(group, command)
        except RefusedError as error:
            return Granted(refused=error.to_proto())
        return Granted(str(lease.id) if lease else None)

    def _configure(self, change: Configure) -> None:
        # The catalog sends a change again until it is confirmed, so old versions do arrive.
        if change.version > self._context.state.catalog_version:
            self._context.state.catalog_version = change.version
            configure(self._streams, change, self._effects, self._append_budget)

    def _group(self, group_id: int) -> Group | None:
        group = self._streams.group(group_id)
        return self._changing(group) if group else None

    def _changing(self, group: Group) -> Group:
        """Note that a group's timer and its waiting consumers may need another look."""
        self._streams.reschedule(self._streams.stream_of(group))
        self._effects.groups.add(group.id)
        return group
