package tenure

// What a consumer holds. A message is held from its delivery until a settlement is answered or its
// lease is found lost. Meanwhile the consumer renews the lease, and lists it as known when it
// attaches again, so that the shard does not send it twice. The message takes a slot of the prefetch
// only until its settlement is sent, which lets the next grant share that settlement's commit.
//
// All of this runs under the client's lock, apart from renewLeases, which takes it.

import (
	"errors"
	"time"

	"tenure/internal/pb"
)

// Leases are looked at twice in each third of their length, and at least this often.
const maxRenewalInterval = time.Second

// hold takes in a delivery. What the consumer has no room for is released.
func (c *Consumer) hold(messages []*Message, resent bool) {
	now := time.Now()
	for _, m := range messages {
		m.lease.consumer = c
		m.expiresAt, m.renewUntil = now.Add(m.lease.length), now.Add(c.maxHold)
		c.held[m] = struct{}{}
		if c.err != nil || c.slots >= c.prefetch {
			m.settleUnawaited(settlement{verb: pb.Verb_RELEASE})
			continue
		}
		c.setSlot(m, true)
		m.buffered = c.buffer.PushBack(m)
		if resent { // Nothing says how much of the lease is left.
			m.expiresAt = now
			m.renew()
		}
		if interval := m.lease.length / 6; c.renewals != nil && 0 < interval && interval < c.renewalInterval {
			c.renewalInterval = interval
			c.renewals.Reset(interval)
		}
	}
	c.changed.broadcast()
}

// handOut takes the first buffered message, or returns nil. It passes over those whose lease may
// have expired, until a renewal shows whether it has.
func (c *Consumer) handOut() *Message {
	now := time.Now()
	for element := c.buffer.Front(); element != nil; element = element.Next() {
		if m := element.Value.(*Message); m.expiresAt.After(now) {
			c.unbuffer(m)
			return m
		}
	}
	return nil
}

func (c *Consumer) unbuffer(m *Message) {
	if m.buffered != nil {
		c.buffer.Remove(m.buffered)
		m.buffered = nil
	}
}

func (c *Consumer) forget(m *Message) {
	c.unbuffer(m)
	c.setSlot(m, false)
	delete(c.held, m)
}

func (c *Consumer) setSlot(m *Message, takesSlot bool) {
	switch {
	case takesSlot && !m.takesSlot:
		c.slots, c.slotBytes = c.slots+1, c.slotBytes+m.size
	case !takesSlot && m.takesSlot:
		c.slots, c.slotBytes = c.slots-1, c.slotBytes-m.size
	}
	m.takesSlot = takesSlot
}

func (m *Message) settleUnawaited(s settlement) {
	m.lease.consumer.client.link(m.lease.shard).submit(m.request(s))
}

func (m *Message) renew() {
	m.settleUnawaited(settlement{verb: pb.Verb_EXTEND, duration: m.lease.length})
}

func (m *Message) settlementSent(s settlement) {
	if s.verb != pb.Verb_EXTEND {
		m.lease.consumer.setSlot(m, false)
	}
}

func (m *Message) settlementEnded(s settlement, err error) {
	c := m.lease.consumer
	m.settling--
	_, isHeld := c.held[m]
	switch isFinal := s.verb != pb.Verb_EXTEND; {
	case !isHeld:
	case isFinal && err == nil, errors.Is(err, ErrLeaseLost):
		c.forget(m)
	case isFinal:
		c.setSlot(m, true)
		// The program is done with it, and may not try again. Renewals would keep it from others.
		if !errors.Is(err, ErrInvalidArgument) {
			m.renewUntil = time.Time{}
		}
	}
	if m.buffered != nil || c.err != nil {
		c.changed.broadcast()
	}
}

// renewLeases runs until the consumer stops.
func (c *Consumer) renewLeases() {
	defer c.renewals.Stop()
	for {
		select {
		case <-c.renewals.C:
			c.client.mu.Lock()
			c.renewDue(time.Now())
			c.client.mu.Unlock()
		case <-c.stopped:
			return
		}
	}
}

func (c *Consumer) renewDue(now time.Time) {
	for m := range c.held {
		left := m.expiresAt.Sub(now)
		switch {
		case m.settling > 0: // That may be a longer Extend, which a renewal would cut short.
		case now.Before(m.renewUntil):
			if left <= m.lease.length*2/3 {
				m.renew()
			}
		case left <= 0:
			c.forget(m)
		}
	}
	c.shareCredit()
}
