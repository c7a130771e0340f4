"""The commands of the transcripts in scripts/, played on one shard."""

import shlex

from tenure_broker import Shard
from tenure_broker.testing import Driver, records
from tenure_proto.batches import Item
from tenure_proto.limits import MAX_BATCH_RECORDS
from tenure_proto.refusals import RefusedError
from tenure_proto.units import format_duration, parse_duration_ms, parse_size
from tenure_proto.v1.commands_pb2 import Sweep, Verb
from tenure_proto.v1.log_pb2 import Configure
from tenure_proto.v1.records_pb2 import Position, State
from tenure_proto.v1.refusal_pb2 import Refusal
from tenure_proto.v1.settings_pb2 import GroupSettings, Start, StreamSettings


def show(offset, item):
    return f"{offset}:{item.payload.decode().rstrip('.')}"


class Stage:
    """Each method is a command. Words are its arguments, and name=value its options."""

    def __init__(self, path):
        self.path = path
        self.driver = Driver(path)
        self.jobs = {}

    @property
    def shard(self):
        return self.driver.shard

    def play(self, line):
        name, *words = shlex.split(line.replace(" as ", " consumer="))
        options = dict(word.split("=", 1) for word in words if "=" in word)
        arguments = [part for word in words if "=" not in word for part in word.split("/")]
        try:
            if name.upper() in Verb.keys():  # noqa: SIM118
                return self.settle(name.upper(), *arguments, **options)
            if name.upper() in Sweep.Action.keys():  # noqa: SIM118
                return self.sweep(name.upper(), *arguments, **options)
            return getattr(self, name)(*arguments, **options)
        except RefusedError as error:
            return f"refused {Refusal.Reason.Name(error.reason)}"

    def position(self, text):
        if text.startswith("@"):
            return Position(time_ms=self.driver.epoch_ms + parse_duration_ms(text[1:]))
        return Position(offset=int(text)) if text.isdigit() else Position(**{text: True})

    def stream(self, name, max_age="0", max_bytes="0", dedupe="10m", update=False):
        settings = StreamSettings(
            max_age_ms=parse_duration_ms(max_age),
            max_bytes=parse_size(max_bytes),
            dedupe_window_ms=parse_duration_ms(dedupe),
        )
        if update:
            info = self.shard.stream(name)
            info.settings.CopyFrom(settings)
            self.driver.configure(Configure(stream=info))
        else:
            self.driver.add_stream(name, settings)

    def group(self, stream, name, lease="30s", max_attempts=5, ordered="", start="beginning"):
        settings = GroupSettings(
            lease_ms=parse_duration_ms(lease),
            max_attempts=int(max_attempts),
            ordered=bool(ordered),
            start=Start(position=self.position(start)),
        )
        self.driver.add_group(stream, name, settings)

    def declare(self, stream, name, **settings):
        self.stream(stream)
        self.group(stream, name, **settings)

    def update(self, stream, name, lease, max_attempts):
        info = self.shard.group(stream, name)
        info.settings.lease_ms = parse_duration_ms(lease)
        info.settings.max_attempts = int(max_attempts)
        self.driver.configure(Configure(group=info))

    def delete(self, stream, group=None):
        if group:
            self.driver.configure(Configure(delete_group_id=self.shard.group(stream, group).id))
        else:
            self.driver.configure(Configure(delete_stream_id=self.shard.stream(stream).id))

    def items(self, *payloads, key="", ids=None, delay="0", size=0):
        names = ids.split(",") if ids else [""] * len(payloads)
        return [
            Item(text.ljust(int(size), ".").encode(), key, name, None, parse_duration_ms(delay))
            for text, name in zip(payloads, names, strict=True)
        ]

    def publish(self, stream, *payloads, times=None, **options):
        items = self.items(*payloads, **options)
        if times:
            for done in range(0, int(times), MAX_BATCH_RECORDS):
                self.driver.publish(stream, items * min(MAX_BATCH_RECORDS, int(times) - done))
            return None
        appended = self.driver.publish(stream, items)
        receipts = list(range(appended.first_offset, self.shard.end_offset(stream)))
        for place, offset in zip(
            appended.duplicate_indexes, appended.duplicate_offsets, strict=True
        ):
            receipts.insert(place, f"duplicate:{offset}")
        return " ".join(map(str, receipts))

    def poll(self, stream, group, consumer, limit=1):
        group_id = self.shard.group(stream, group).id
        expected = self.shard.can_grant(group_id, consumer)
        is_undecided = self.shard.is_preparing(group_id)
        jobs = self.driver.poll(stream, group, consumer, int(limit))
        assert bool(jobs) == expected or is_undecided
        self.jobs |= {(consumer, job.offset): job for job in jobs}
        return self.show_jobs(jobs)

    def skip(self, stream, group, consumer, limit=1):
        jobs = self.driver.poll(stream, group, consumer, int(limit), skip_suspects=True)
        self.jobs |= {(consumer, job.offset): job for job in jobs}
        return self.show_jobs(jobs)

    def resend(self, stream, group, consumer):
        leases = self.shard.leases_of(self.shard.group(stream, group).id, consumer)
        jobs = [job for lease in leases for job in self.driver.held(lease)]
        assert all(self.jobs[consumer, job.offset] == job for job in jobs)
        return self.show_jobs(jobs)

    def show_jobs(self, jobs):
        words = [f"{show(job.offset, job.item)}#{job.attempts}" for job in jobs]
        alone = jobs and self.shard.delivery(jobs[0].lease).alone
        return " ".join(words + ["alone"] * bool(alone))

    def settle(self, verb, *offsets, consumer, duration="0", reason=""):
        jobs = [self.jobs[consumer, int(offset)] for offset in offsets]
        return self.show_lost(self.driver.settle(verb, jobs, parse_duration_ms(duration), reason))

    def show_lost(self, lost):
        return " ".join(
            f"lost {each.first_offset + place}:{State.Name(each.state)}"
            for each in lost
            for place in range(each.count)
        )

    def sweep(self, action, stream, group, *offsets, before=None):
        sweep = Sweep(stream=stream, group=group, action=action, all=not offsets)
        sweep.offsets.extend(map(int, offsets))
        if before:
            sweep.before_ms = self.position(before).time_ms
        return str(self.driver.sweep(sweep))

    def rules(self, version):
        self.driver.activate(int(version))

    def advance(self, duration):
        self.driver.advance(parse_duration_ms(duration))

    def takeover(self, gap="0"):
        self.driver.take_over(parse_duration_ms(gap), salt=self.shard.applied[0])

    def step_wall_clock(self, direction, duration):
        self.driver.epoch_ms += parse_duration_ms(duration) * (-1 if direction == "back" else 1)

    def restart(self):
        self.shard.save()
        self.shard.close()
        self.driver.shard = Shard(0, self.path)

    def due(self):
        due_ms = self.shard.next_due_ms()
        return "never" if due_ms is None else f"in {format_duration(due_ms - self.driver.time_ms)}"

    def ledger(self, stream, group):
        counts = self.shard.ledger(stream, group).ListFields()
        return " ".join(f"{field.name}={count}" for field, count in counts)

    def age(self, stream, group):
        ledger = self.shard.ledger(stream, group, with_oldest=True)
        if not ledger.HasField("oldest_ready_at_ms"):
            return None
        age_ms = self.driver.epoch_ms + self.driver.time_ms - ledger.oldest_ready_at_ms
        return f"{age_ms // 1000}s"

    def locate(self, stream, group, offset):
        return self.show_location(self.shard.locate(stream, group, int(offset)))

    def show_location(self, found):
        words = [f"{State.Name(found.state)}#{found.attempts}", found.holder]
        if found.HasField("deadline_ms"):
            words.append(f"for {format_duration(found.deadline_ms - self.driver.time_ms)}")
        return " ".join(filter(None, [*words, found.reason and f"({found.reason})"]))

    def dead(self, stream, group):
        return ", ".join(
            f"{letter.offset}#{letter.attempts} ({letter.reason}) "
            f"at {format_duration(letter.died_at_ms - self.driver.epoch_ms)}"
            for letter in self.driver.dead_letters(stream, group)
        )

    def replay(self, stream, start="beginning"):
        return " ".join(show(*each) for each in self.driver.replay(stream, self.position(start)))

    def read(self, stream, offset):
        return " ".join(show(*each) for each in records(self.shard.read(stream, int(offset))))
