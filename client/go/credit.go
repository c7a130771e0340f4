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

const maxHeldBytes = 64 << 20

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
