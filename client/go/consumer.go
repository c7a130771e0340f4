package tenure

import (
	"container/list"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"iter"
	"slices"
	"time"

	"tenure/internal/pb"
)

// A ConsumeOption configures a [Consumer].
type ConsumeOption func(*Consumer)

// Prefetch is the most unsettled messages that a consumer holds, whether they are buffered or have
// been handed out. The default is 32.
func Prefetch(messages int) ConsumeOption { return func(c *Consumer) { c.prefetch = messages } }

// MaxHold is how long after its delivery a message's lease is still renewed. The default is an hour.
func MaxHold(d time.Duration) ConsumeOption { return func(c *Consumer) { c.maxHold = d } }

// A Consumer takes a group's messages from all shards, and renews their leases until they are
// settled. It waits through outages. It is safe for concurrent use, and must be closed.
type Consumer struct {
	client      *Client
	id          string
	route       *route
	prefetch    int
	maxHold     time.Duration
	leaseLength time.Duration // 0 for the group's own.
	isPoll      bool
	stopped     chan struct{}

	attachments     []*attachment
	turn            int // The index of the attachment that last had its turn for credit.
	held            map[*Message]struct{}
	buffer          list.List // The held messages that have not been handed out.
	slots           int
	slotBytes       int
	renewals        *time.Ticker
	renewalInterval time.Duration
	err             error // Why it has stopped.
	stoppedAt       time.Time
	changed         condition
}

// Consume starts a consumer of a group, creating the stream and the group if need be. The context
// is for this call alone: the consumer runs until it is closed.
func (c *Client) Consume(ctx context.Context, stream, group string, options ...ConsumeOption) (*Consumer, error) {
	consumer := &Consumer{client: c, prefetch: 32, maxHold: time.Hour, renewalInterval: maxRenewalInterval}
	for _, option := range options {
		option(consumer)
	}
	if consumer.prefetch < 1 {
		return nil, invalid("the prefetch is %d; it must be at least 1", consumer.prefetch)
	}
	if consumer.maxHold < 0 {
		return nil, invalid("the longest hold is %v; it must not be negative", consumer.maxHold)
	}
	if err := checkName("group", group); err != nil {
		return nil, err
	}
	err := c.call(ctx, 0, func(ctx context.Context) error {
		route, err := c.routes.resolve(ctx, &pb.ResolveRequest{Stream: stream, Group: group, Create: true, Fresh: true})
		if err != nil {
			return err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if err := consumer.attach(route); err != nil {
			return err
		}
		consumer.renewals = time.NewTicker(consumer.renewalInterval)
		spawn(&c.goroutines, consumer.renewLeases)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return consumer, nil
}

func (c *Consumer) attach(route *route) error {
	if c.client.closing {
		return ErrClosed
	}
	var id [12]byte
	rand.Read(id[:])
	c.id, c.route = hex.EncodeToString(id[:]), route
	c.held, c.stopped = map[*Message]struct{}{}, make(chan struct{})
	c.turn = route.nextShard()
	c.client.consumers[c] = struct{}{}
	for _, shard := range route.shards {
		a := &attachment{consumer: c, link: c.client.link(shard)}
		c.attachments = append(c.attachments, a)
		a.link.attachments[c.id] = a
		a.link.wake()
	}
	return nil
}

// Next waits for a message. If the context ends first, it returns the context's error, and no
// message is lost. Any other error is final: [ErrClosed] after Close, [ErrNotFound] if the group has
// been deleted, or [ErrPermissionDenied] if the token has lost its right.
func (c *Consumer) Next(ctx context.Context) (*Message, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c.client.mu.Lock()
	defer c.client.mu.Unlock()
	var m *Message
	if !c.changed.wait(ctx, &c.client.mu, func() bool { m = c.handOut(); return m != nil || c.err != nil }) {
		return nil, ctx.Err()
	}
	return m, c.err
}

// Messages yields what [Consumer.Next] returns. It ends after an error, and without one when the
// consumer is closed. Leaving the loop does not close the consumer.
func (c *Consumer) Messages(ctx context.Context) iter.Seq2[*Message, error] {
	return untilClosed(ctx, c.Next)
}

func untilClosed[T any](ctx context.Context, next func(context.Context) (T, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for {
			value, err := next(ctx)
			if errors.Is(err, ErrClosed) || !yield(value, err) || err != nil {
				return
			}
		}
	}
}

// Close releases the messages that were never handed out, which costs them no attempt, and retries
// those that were and are unsettled. It returns [ErrOutcomeUnknown] if the cluster has not
// confirmed that within five seconds; their leases then expire at worst.
func (c *Consumer) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	c.client.mu.Lock()
	defer c.client.mu.Unlock()
	c.beginClose()
	hasLeft := func() bool {
		return !slices.ContainsFunc(c.attachments, func(a *attachment) bool { return !a.hasEnded() }) && !c.isSettling()
	}
	if !c.changed.wait(ctx, &c.client.mu, hasLeft) {
		return cutShort(ctx, ErrOutcomeUnknown, c.diagnosis())
	}
	return nil
}

func (c *Consumer) beginClose() {
	if _, isOpen := c.client.consumers[c]; !isOpen {
		return
	}
	delete(c.client.consumers, c)
	for m := range c.held {
		if m.takesSlot && m.buffered == nil && !c.isPoll {
			m.settleUnawaited(settlement{verb: pb.Verb_RETRY, reason: "its consumer closed"})
		}
	}
	c.stop(ErrClosed)
}

// stop detaches the consumer and releases its buffer. Only the first call counts.
func (c *Consumer) stop(err error) {
	if c.err != nil {
		return
	}
	c.err, c.stoppedAt = err, time.Now()
	close(c.stopped)
	for c.buffer.Len() > 0 {
		m := c.buffer.Front().Value.(*Message)
		c.unbuffer(m)
		c.setSlot(m, false)
		m.settleUnawaited(settlement{verb: pb.Verb_RELEASE})
	}
	for _, a := range c.attachments {
		if !a.attached && !a.hadCredit {
			a.end(err)
		}
		a.link.wake()
	}
	c.changed.broadcast()
}

func (c *Consumer) isSettling() bool {
	for m := range c.held {
		if m.settling > 0 {
			return true
		}
	}
	return false
}

// diagnosis describes the last failure of some shard that is failing.
func (c *Consumer) diagnosis() string {
	for _, a := range c.attachments {
		if diagnosis := a.link.leader.diagnosis(); diagnosis != "" {
			return diagnosis
		}
	}
	return ""
}
