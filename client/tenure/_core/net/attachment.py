"""One consumer at one shard: its credit, and what the shard last said to it.

The protocol counts credit as running totals of the records and bytes that may be granted, so a
demand and a delivery that cross on the wire need no correction. The totals start from zero on each
new link, where the consumer attaches again and lists the leases that it knows. The shard then
resends its other live leases, whose deliveries were lost with the old link.
"""

from collections.abc import Callable

from tenure._core.promises import Callback, Promise
from tenure._types.failures import Failure
from tenure_proto.v1.link_pb2 import Attach, Delivery, Demand, Notice


class Attachment:
    def __init__(
        self,
        consumer: str,
        request: Attach,
        *,
        known_leases: Callable[[], list[str]],
        deliver: Callable[[Delivery], None],
        wake: Callback,
    ) -> None:
        """`wake` is called when a notice has come, and when the link has opened or closed."""
        self.consumer = consumer
        self.request = request
        self.deliver = deliver
        self.ended: Promise[Failure | None] = Promise()
        """Set it to end the attachment. It has a failure unless the consumer asked to leave."""
        self.ever_sent = False
        """A shard may know of this consumer, and so may have granted it something."""
        self.ever_confirmed = False
        self._known_leases = known_leases
        self._wake = wake
        self._leaving = False
        self._reset()

    def _reset(self) -> None:
        """Set up the state that lasts for one link."""
        self.confirmed = False
        """The shard's first notice has come, so `has_work` can be believed."""
        self.has_work = False
        self.suspects = Notice.SUSPECTS_UNSPECIFIED
        """This consumer's part in running the shard's suspected poison messages."""
        self.has_suspect = False
        self._says_busy = False
        """Its demands tell the shard that it holds messages, and so cannot take a suspect yet."""
        # The running totals: what has been delivered, and up to what the shard may grant.
        self._records = self._record_limit = 0
        self._bytes = self._byte_limit = 0
        self._review_at_bytes = 0
        """The total of bytes delivered at which the credit should be shared out again."""
        self._last_demand: Demand | None = None

    @property
    def credit(self) -> int:
        return max(self._record_limit - self._records, 0)

    def allow(self, records: int, size: int) -> bool:
        """Set how many more records and bytes may be granted. Returns whether to send a demand."""
        bytes_left = max(self._byte_limit - self._bytes, 0)
        self._review_at_bytes = self._bytes + size // 4
        # The byte credit may be off by a factor of two, or each delivery would need a demand.
        if records == self.credit and size / 2 <= bytes_left <= 2 * size:
            return self._last_demand is None
        self._record_limit = self._records + records
        self._byte_limit = self._bytes + size
        return True

    def set_busy(self, busy: bool, *, refused_suspect: bool = False) -> bool:
        """Note whether the consumer holds anything. Returns whether to send a demand.

        A shard is told only once it has had a suspect, or each job would cost two more demands.
        """
        said = self._says_busy
        matters = said or refused_suspect or self.has_suspect
        self._says_busy = busy and matters
        return self._says_busy != said

    def charge(self, records: int, size: int) -> bool:
        """Count a delivery against the credit. Returns whether it is time to call `allow` again."""
        self._records += records
        self._bytes += size
        return self._records >= self._record_limit or self._bytes >= self._review_at_bytes

    def leave(self) -> None:
        """Make the next demand ask the shard to detach."""
        self._leaving = True

    def next_demand(self) -> Demand | None:
        """Make the demand that the link is about to send. None follows one that detaches."""
        last = self._last_demand
        if last is not None and last.detach:
            return None
        demand = Demand(
            consumer=self.consumer,
            record_limit=self._record_limit,
            byte_limit=self._byte_limit,
            detach=self._leaving,
            busy=self._says_busy,
        )
        if last is None:
            demand.attach.CopyFrom(self.request)
            demand.attach.resume |= self.ever_sent
            demand.attach.known_leases.extend(self._known_leases())
        self._last_demand, self.ever_sent = demand, True
        return demand

    def notice(self, notice: Notice) -> None:
        if notice.HasField("refused"):
            self.ended.set_result(Failure.of(notice.refused))
            return
        self.confirmed = self.ever_confirmed = True
        self.has_work, self.suspects = notice.has_work, notice.suspects
        self.has_suspect = notice.suspects in (Notice.SKIP, Notice.DRAIN)
        if notice.detached:
            self.ended.set_result(None)
        else:
            self._wake()

    def link_changed(self) -> None:
        self._reset()
        self._wake()
