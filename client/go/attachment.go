package tenure

// An attachment sends a consumer's demands to one shard, and takes in its deliveries and notices.
// On each new link it attaches again and lists the leases that it knows, so that the shard sends
// those that were lost on the way. It ends when the shard confirms a detach, or refuses it for good.

import (
	"os"
	"slices"
	"strings"
	"time"

	"tenure/internal/pb"
)

// An attachment is one consumer at one shard.
type attachment struct {
	consumer  *Consumer
	link      *link
	hadCredit bool // The shard may have granted it something.
	onLink
}

// onLink is the part of an attachment that lasts for one stream.
type onLink struct {
	attached, detaching  bool // The demands that say so have been sent.
	confirmed            bool // The first notice has come.
	hasWork              bool
	records, recordLimit int64
	bytes, byteLimit     int64
	mustDemand           bool
}

// nextDemand returns nil if the shard knows all that it needs to.
func (a *attachment) nextDemand() *pb.Demand {
	c := a.consumer
	leaves := c.err != nil
	if a.detaching || a.attached && !a.mustDemand && !leaves {
		return nil
	}
	demand := &pb.Demand{Consumer: c.id, Detach: leaves}
	if !leaves {
		demand.RecordLimit, demand.ByteLimit = uint64(a.recordLimit), uint64(a.byteLimit)
	}
	if !a.attached {
		host, _ := os.Hostname()
		demand.Attach = &pb.Attach{
			Stream:      c.route.stream,
			Group:       c.route.group,
			GroupId:     c.route.groupID,
			LeaseMs:     milliseconds(c.leaseLength),
			Resume:      a.hadCredit,
			KnownLeases: a.knownLeases(),
			Host:        strings.ToValidUTF8(host, "?"),
			Pid:         uint32(os.Getpid()),
		}
	}
	a.attached, a.detaching, a.mustDemand = true, leaves, false
	return demand
}

func (a *attachment) knownLeases() (ids []string) {
	for m := range a.consumer.held {
		if m.lease.shard == a.link.shard {
			ids = append(ids, m.lease.id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (a *attachment) deliver(delivery *pb.Delivery, messages []*Message) {
	if !delivery.Resent {
		a.records += int64(len(messages))
		a.bytes += int64(delivery.Size)
	}
	a.consumer.hold(messages, delivery.Resent)
}

// notice returns a refusal that calls for another try, on a new link.
func (a *attachment) notice(notice *pb.Notice) *refusal {
	switch {
	case notice.Refused != nil:
		refused := refusalFromProto(notice.Refused)
		if refused.isTemporary() {
			return unanswered(refused.message) // It says nothing of the write in flight.
		}
		a.end(refused)
	case notice.Detached && !a.detaching:
		return unanswered("a late demand on an earlier link displaced the consumer")
	case notice.Detached:
		a.end(ErrClosed)
	default:
		a.confirmed, a.hasWork = true, notice.HasWork
		a.consumer.changed.broadcast()
	}
	return nil
}

// linkEnded frees the attachment's credit. A consumer that has stopped attaches again only to
// release what was granted and lost with the link, and tries that only for a while.
func (a *attachment) linkEnded() {
	c := a.consumer
	a.onLink = onLink{}
	if c.err != nil && (!a.hadCredit || time.Since(c.stoppedAt) > closeTimeout) {
		a.end(c.err)
	}
	c.shareCredit()
	c.changed.broadcast()
}

// end removes the attachment from its link, and stops its consumer.
func (a *attachment) end(err error) {
	delete(a.link.attachments, a.consumer.id)
	a.onLink = onLink{}
	a.consumer.stop(err)
	a.consumer.changed.broadcast()
}

func (a *attachment) hasEnded() bool { return a.link.attachments[a.consumer.id] == nil }
