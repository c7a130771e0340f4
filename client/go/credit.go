package tenure

// Flow control. A consumer is attached to each shard of its stream, and a shard grants it records
// only against credit. The prefetch covers all shards together:
//
//	slots taken + credit at all shards <= prefetch
//
// Free slots go in turn to the shards that say that they have work. If none does, they are spread
// over all, so that the next record is granted in the commit that stores it. Such idle credit is
// recalled when another shard has work and no credit. A grant can cross a recall; whatever then
// exceeds the prefetch is released.
//
// Credit is sent as running totals, which start from zero on each new link.

import (
	"os"
	"slices"
	"strings"
	"time"

	"tenure/internal/pb"
)

const maxHeldBytes = 64 << 20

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

func (a *attachment) credit() int { return int(max(a.recordLimit-a.records, 0)) }

func (a *attachment) setCredit(records int) {
	if records != a.credit() {
		a.recordLimit = a.records + int64(records)
		a.hadCredit = true
		a.demandSoon()
	}
}

// setByteCredit lets it be off by a factor of two, or each delivery would need a demand.
func (a *attachment) setByteCredit(bytes int64) {
	left := max(a.byteLimit-a.bytes, 0)
	if a.mustDemand || left < (bytes+1)/2 || left > 2*bytes {
		a.byteLimit = a.bytes + bytes
		a.demandSoon()
	}
}

func (a *attachment) demandSoon() {
	if !a.mustDemand {
		a.mustDemand = true
		a.link.wake()
	}
}

func (c *Consumer) shareCredit() {
	if c.err != nil {
		return
	}
	free, withWork, confirmed, isStarving := c.prefetch-c.slots, 0, 0, false
	for _, a := range c.attachments {
		free -= a.credit()
		if a.confirmed {
			confirmed++
		}
		if a.hasWork {
			withWork++
			isStarving = isStarving || a.credit() == 0
		}
	}
	for _, a := range c.attachments {
		if isStarving && free <= 0 && !a.hasWork {
			free += a.credit()
			a.setCredit(0)
		}
	}
	takers := withWork
	if withWork == 0 && !c.isPoll {
		takers = confirmed
	}
	for free > 0 && takers > 0 {
		c.turn = (c.turn + 1) % len(c.attachments)
		if a := c.attachments[c.turn]; a.hasWork || withWork == 0 && a.confirmed {
			share := (free-1)/takers + 1
			a.setCredit(a.credit() + share)
			free, takers = free-share, takers-1
		}
	}
	for _, a := range c.attachments {
		if a.credit() > 0 {
			a.setByteCredit(int64(max(maxHeldBytes-c.slotBytes, 0) / len(c.attachments)))
		}
	}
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
