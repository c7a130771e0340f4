"""One stream and its groups done naively, a record at a time, to compare the shard with."""

import math
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from itertools import groupby

from tenure_broker.log.batch_cache import DecodedBatch
from tenure_proto import batches
from tenure_proto.v1.admin_pb2 import Ledger, Location
from tenure_proto.v1.commands_pb2 import COMPLETE, EXTEND, FAIL, RELEASE, RETRY
from tenure_proto.v1.records_pb2 import ACKED, DEAD, DELAYED, INFLIGHT, READY

DISCARDED = ("discarded", "purged", "cancelled", "expired")


@dataclass
class Job:
    offset: int
    key: str
    due_ms: int
    place: str = "waiting"
    has_turn: bool = False
    attempts: int = 0
    reason: str = ""
    expired: bool = False
    lease: str | None = None
    holder: str = ""
    alone: bool = False
    is_timed: bool = False
    """It became Ready under rules that record when."""
    priority: int = 0
    expires_ms: float = math.inf
    result: bytes | None = None
    ended_ms: int | None = None
    known_from_ms: float = -math.inf
    """How it ended is certain to be known for `keep_results` from this time on."""


@dataclass
class Batch:
    offsets: range
    time_ms: int
    encoded: bytes


@dataclass
class Piece:
    """Records of one batch that retention has kept aside together."""

    offsets: list[int]
    size: int
    is_charged: bool
    """It counts toward max_bytes while a group has unfinished work in it."""
    reserved_due_ms: int | None


class Group:
    def __init__(self, stream, settings):
        self.stream = stream
        self.settings = settings
        self.jobs = {}
        self.start = stream.first
        self.leases = []
        """The time and the key of each lease of a record."""
        self.turns = {}
        self.rate_used = Fraction(0)
        self.rate_used_at_ms = 0
        self.has_exact_order = True
        """It is only roughly known for a round after `fair` has been turned off."""
        for offset in [*stream.reserved_offsets(), *range(stream.first, len(stream.records))]:
            self.add(offset)

    def add(self, offset):
        item, time_ms = self.stream.records[offset]
        controls, epoch_ms = item.controls, self.stream.epoch_ms
        self.jobs[offset] = Job(
            offset,
            item.key,
            time_ms + self.stream.delay_ms(offset),
            is_timed=self.stream.rules > 1,
            priority=controls.priority,
            expires_ms=min(
                time_ms + (controls.expires_in_ms or math.inf),
                (controls.expires_at_ms or math.inf) - epoch_ms,
            ),
        )

    def update(self, settings):
        self.has_exact_order &= settings.fair or not self.settings.fair
        self.refill()
        self.settings = settings
        self.rate_used = min(self.rate_used, self.burst() if settings.rate.count else 0)

    def at(self, *places):
        return [job for job in self.jobs.values() if job.place in places]

    def state(self, job):
        if job.place == "waiting":
            return DELAYED if job.has_turn and job.due_ms > self.stream.time_ms else READY
        return {"inflight": INFLIGHT, "dead": DEAD}.get(job.place, ACKED)

    def catch_up(self):
        for job in self.at("inflight"):
            if job.due_ms <= self.stream.time_ms:
                job.expired, job.reason = True, "lease expired"
                self.end_attempt(job)
        for job in self.at("waiting"):
            if job.expires_ms <= self.stream.time_ms:
                job.place = "expired"
        self.note_endings()
        unfinished = self.at("waiting", "inflight")
        taken = {job.key for job in unfinished if self.state(job) != READY}
        for job in unfinished:
            if self.state(job) == READY:
                job.has_turn = not (self.settings.ordered and job.key and job.key in taken)
                taken.add(job.key)
        for job in self.jobs.values():
            if not (job.place == "waiting" and self.state(job) == READY):
                job.is_timed = self.stream.rules > 1

    def keep_results_ms(self):
        is_given = self.settings.HasField("keep_results_ms")
        return self.settings.keep_results_ms if is_given else 24 * 3600 * 1000

    def note_endings(self):
        now_ms, keep_ms = self.stream.time_ms, self.keep_results_ms()
        for job in self.at("completed", *DISCARDED):
            if job.ended_ms is None:
                job.ended_ms = now_ms
                is_plain = job.place == "completed" and job.result is None
                if self.stream.rules > 1:
                    job.known_from_ms = now_ms - is_plain * min(keep_ms // 64, 60_000)
            if now_ms >= job.known_from_ms + keep_ms:
                job.known_from_ms = -math.inf

    def oldest_ready_ms(self):
        """The least and the most that the shard may say. They differ just after an activation."""
        ready = [job for job in self.at("waiting") if self.state(job) == READY]
        if not ready:
            return None
        if self.stream.rules == 1:
            return (self.published_ms(ready[0]),) * 2
        least = min(job.due_ms if job.is_timed else self.published_ms(job) for job in ready)
        return least, min(job.due_ms for job in ready if job.is_timed or job is ready[0])

    def published_ms(self, job):
        return self.stream.records[job.offset][1]

    def end_attempt(self, job):
        job.place = "dead" if job.attempts >= self.settings.max_attempts else "waiting"

    def grantable(self):
        return [job for job in self.at("waiting") if job.has_turn and self.state(job) == READY]

    def runs_alone(self, job):
        return job.expired and job.attempts + 1 >= self.settings.max_attempts

    def burst(self):
        rate = self.settings.rate
        return self.settings.burst or max(1, rate.count * 50 // rate.period_ms)

    def refill(self):
        rate, elapsed_ms = self.settings.rate, self.stream.time_ms - self.rate_used_at_ms
        refilled = Fraction(rate.count * elapsed_ms, rate.period_ms or 1)
        self.rate_used, self.rate_used_at_ms = (
            max(0, self.rate_used - refilled),
            self.stream.time_ms,
        )

    def room(self):
        """How many more records the limits on the whole group let it lease."""
        self.refill()
        settings, inflight = self.settings, len(self.at("inflight"))
        tokens = math.floor(self.burst() - self.rate_used) if settings.rate.count else math.inf
        room = min((settings.max_inflight or 10**6) - inflight, tokens)
        return 0 if settings.paused else max(0, room)

    def in_order(self, tie_break=None):
        """All that could be leased now, one after another, but for `room`."""
        left, order, turns = self.grantable(), [], dict(self.turns)
        running = Counter(job.key for job in self.at("inflight"))
        most = self.settings.max_per_key or math.inf

        def by_turn(job):
            return turns.get(job.key, 0) * self.settings.fair

        while left := [job for job in left if not job.key or running[job.key] < most]:
            job = min(
                left, key=lambda job: (-job.priority, (tie_break or by_turn)(job), job.offset)
            )
            left.remove(job)
            order.append(job)
            running[job.key] += 1
            turns[job.key] = len(self.leases) + len(order)
        return order

    def pick(self, consumer, limit, *, skip_suspects=False, tie_break=None):
        limit = min(limit, self.room())
        held = [job for job in self.at("inflight") if job.holder == consumer]
        if any(job.alone for job in held):
            return []
        if skip_suspects and self.stream.rules > 1:
            return [job for job in self.in_order(tie_break) if not self.runs_alone(job)][:limit]
        picked = []
        for job in self.in_order(tie_break)[:limit]:
            if self.runs_alone(job):
                return picked or ([] if held else [job])
            picked.append(job)
        return picked

    def grant(self, jobs, consumer, lease):
        for job in jobs:
            job.alone = self.runs_alone(job)
            job.place, job.holder, job.lease = "inflight", consumer, lease
            job.attempts += 1
            self.leases.append((self.stream.time_ms, job.key))
            self.rate_used += bool(self.settings.rate.count)
            if self.settings.fair:
                self.turns[job.key] = len(self.leases)
            job.due_ms = self.stream.time_ms + self.settings.lease_ms

    def may_settle(self, offset, lease, verb):
        job = self.jobs[offset]
        is_late = verb == COMPLETE and job.place == "waiting"
        return job.lease == lease and (job.place == "inflight" or is_late)

    def settle(self, offset, lease, verb, duration_ms, reason):
        """Return whether the lease had the right to."""
        job = self.jobs[offset]
        if not self.may_settle(offset, lease, verb):
            return False
        job.due_ms = self.stream.time_ms + (0 if verb == RETRY else duration_ms)
        if verb == COMPLETE:
            job.place = "completed"
        elif verb == FAIL:
            job.place, job.reason = "dead", reason
        elif verb == RELEASE:
            job.place, job.lease = "waiting", None
            job.attempts -= 1
        elif verb != EXTEND:
            job.lease, job.expired, job.reason = None, False, reason
            self.end_attempt(job)
        return True

    def redrive(self, job):
        self.add(job.offset)
        self.jobs[job.offset].due_ms = self.stream.time_ms

    def cancel(self, offset):
        if is_waiting := offset in self.jobs and self.jobs[offset].place == "waiting":
            self.jobs[offset].place = "cancelled"
        return is_waiting

    def reschedule(self, offset, delay_ms):
        if is_waiting := offset in self.jobs and self.jobs[offset].place == "waiting":
            job = self.jobs[offset]
            job.due_ms, job.lease, job.is_timed = self.stream.time_ms + delay_ms, None, True
        return is_waiting

    def with_id(self, record_id, *places):
        records = self.stream.records
        return [job.offset for job in self.at(*places) if records[job.offset][0].id == record_id]

    def ledger(self):
        states = Counter(map(self.state, self.jobs.values()))
        return Ledger(
            published=len(self.jobs),
            ready=states[READY],
            delayed=states[DELAYED],
            inflight=states[INFLIGHT],
            dead=states[DEAD],
            completed=len(self.at("completed")),
            discarded=len(self.at(*DISCARDED)),
            expired=len(self.at("expired")),
        )

    def locate(self, offset):
        """Return None if the group never had it, or inherited it and retention has removed it."""
        if (job := self.jobs.get(offset)) is None:
            return None
        state = self.state(job)
        if state == ACKED:
            is_known = offset >= self.start or offset in self.stream.reserved_offsets()
            return Location(state=state, offset=offset) if is_known else None
        return Location(
            state=state,
            attempts=job.attempts,
            holder=job.holder if state == INFLIGHT else "",
            deadline_ms=job.due_ms if state in (INFLIGHT, DELAYED) else None,
            reason=job.reason,
            offset=offset,
            expires_ms=None if job.expires_ms == math.inf else job.expires_ms,
        )


class Stream:
    def __init__(self, settings, epoch_ms):
        self.settings = settings
        self.epoch_ms = epoch_ms
        self.time_ms = 0
        self.records = []
        self.rules = 1
        self.batches = []
        self.pieces = []
        self.first = 0
        self.groups = {}

    def delay_ms(self, offset):
        item, time_ms = self.records[offset]
        return item.delay_ms or max(0, item.controls.due_at_ms - self.epoch_ms - time_ms)

    def is_full(self, size):
        pinned = sum(len(each.encoded) for each in self.batches if not self.is_passable(each))
        return pinned > 0 and self.is_over(pinned + self.waiting_bytes() + size)

    def publish(self, items, *, must_fit=True):
        """Return the first offset of each repeat by its place, or None if the stream is full."""
        seen = {
            item.id: offset
            for offset, (item, time_ms) in enumerate(self.records)
            if item.id and self.time_ms < time_ms + self.settings.dedupe_window_ms
        }
        new, repeats = [], {}
        for place, item in enumerate(items):
            unfinished = [
                offset
                for group in self.groups.values()
                for offset in group.with_id(item.id, "waiting", "inflight")
            ]
            if item.id in seen and (self.settings.dedupe_window_ms or item.controls.unique):
                repeats[place] = seen[item.id]
                continue
            if item.controls.unique and unfinished:
                repeats[place] = max(unfinished)
                continue
            if item.id:
                seen[item.id] = len(self.records) + len(new)
            new.append(item)
        if not new:
            return repeats
        start, encoded = len(self.records), batches.encode(new)
        if must_fit and self.is_full(len(encoded)):
            return None
        for item in new:
            self.records.append((item, self.time_ms))
            for group in self.groups.values():
                group.add(len(self.records) - 1)
        self.batches.append(Batch(range(start, len(self.records)), self.time_ms, encoded))
        return repeats

    def offsets_at(self, *places):
        return {job.offset for group in self.groups.values() for job in group.at(*places)}

    def reserved(self):
        return [piece for piece in self.pieces if piece.reserved_due_ms]

    def reserved_offsets(self):
        return [offset for piece in self.reserved() for offset in piece.offsets]

    def log_bytes(self):
        return sum(len(batch.encoded) for batch in self.batches)

    def waiting_bytes(self):
        unfinished = self.offsets_at("waiting", "inflight")
        return sum(
            piece.size
            for piece in self.pieces
            if piece.is_charged and unfinished & {*piece.offsets}
        )

    def is_over(self, size):
        return 0 < self.settings.max_bytes < size

    def is_passable(self, batch):
        """Whether no record up to the end of this batch pins the log."""
        max_bytes = self.settings.max_bytes
        has_room = self.rules > 1 and (not max_bytes or self.waiting_bytes() < max_bytes * 3 // 4)
        return not any(
            self.first <= job.offset < batch.offsets.stop
            for group in self.groups.values()
            for job in group.at("inflight")
            + (group.grantable() if has_room else group.at("waiting"))
        )

    def outlived_reservation(self, due_ms):
        reserved_bytes = sum(piece.size for piece in self.reserved())
        return (
            self.is_over(reserved_bytes)
            or (self.is_over(reserved_bytes + self.log_bytes()) and due_ms <= self.time_ms)
            or due_ms + self.settings.max_age_ms <= self.time_ms
        )

    def catch_up(self):
        """Return whether retention had anything to do."""
        for group in self.groups.values():
            group.catch_up()
        has_acted = False
        while self.end_a_reservation() or self.trim_a_batch():
            has_acted = True
        return has_acted

    def end_a_reservation(self):
        piece = min(self.reserved(), key=lambda each: each.reserved_due_ms, default=None)
        if piece and self.outlived_reservation(piece.reserved_due_ms):
            piece.reserved_due_ms = None
            return True
        return False

    def trim_a_batch(self):
        if not self.batches or not self.is_passable(batch := self.batches[0]):
            return False
        too_old = batch.time_ms + self.settings.max_age_ms <= self.time_ms
        too_large = self.is_over(self.log_bytes() + self.waiting_bytes())
        if not (too_old or (too_large and len(self.batches) > 1)):
            return False
        self.pieces += self.pieces_of(batch)
        self.first = self.batches.pop(0).offsets.stop
        return True

    def pieces_of(self, batch):
        waiting = self.offsets_at("waiting") & {*batch.offsets}
        needed = waiting | self.offsets_at("dead")
        reserved = {
            offset: batch.time_ms + delay_ms
            for offset in batch.offsets
            if self.rules > 1
            and (delay_ms := self.delay_ms(offset))
            and not self.outlived_reservation(batch.time_ms + delay_ms)
        }
        pieces = []
        for reason, run in groupby(batch.offsets, lambda at: reserved.get(at, at in needed)):
            if reason:
                offsets = list(run)
                start = offsets[0] - batch.offsets.start
                size = len(DecodedBatch(batch.encoded).slice(start, start + len(offsets)))
                is_charged = bool(waiting or reserved)
                pieces.append(Piece(offsets, size, is_charged, reserved.get(offsets[0])))
        return pieces

    def take_over(self, gap_ms):
        self.time_ms += gap_ms
        for group in self.groups.values():
            for job in group.at("inflight"):
                job.due_ms = max(job.due_ms + gap_ms, self.time_ms + 5000)


def sent_at(item, wall_ms):
    """A record that another shard handed on at that time, from which its lifetime counts."""
    _, lifetime_ms, date_ms, *_ = controls = item.controls
    dates_ms = [each for each in (date_ms, lifetime_ms and wall_ms + lifetime_ms) if each]
    dated = controls._replace(expires_in_ms=0, expires_at_ms=min(dates_ms, default=0))
    return item.with_controls(dated)
