package tenure

// A poll is a consumer that lives for one call, and renews nothing.

import (
	"context"
	"slices"
	"time"
)

const (
	// Once one shard has delivered, a poll gives the others this long to fill its limit.
	pollFillTime = 50 * time.Millisecond
	// It waits this long for what it does not return to be released, which otherwise goes on
	// after it.
	pollLeaveTime = 500 * time.Millisecond
)

// A PollOption configures [Client.Poll].
type PollOption func(*poll)

// Limit is the most messages that a poll returns. The default is 1.
func Limit(messages int) PollOption { return func(p *poll) { p.limit = messages } }

// Wait is how long a poll waits if nothing is ready. The default is not to wait.
func Wait(d time.Duration) PollOption { return func(p *poll) { p.wait = max(d, 0) } }

// Lease is how long the polled messages are leased for. The default is the group's lease.
func Lease(d time.Duration) PollOption { return func(p *poll) { p.lease = &d } }

type poll struct {
	limit int
	wait  time.Duration
	lease *time.Duration
}

// Poll leases messages as soon as any shard has some ready, creating the stream and the group if
// need be. It returns none if the wait has passed. Their leases are not renewed: see
// [Message.Extend]. The client's timeout comes on top of the wait.
func (c *Client) Poll(ctx context.Context, stream, group string, options ...PollOption) (messages []*Message, err error) {
	p := poll{limit: 1}
	for _, option := range options {
		option(&p)
	}
	if p.limit < 1 {
		return nil, invalid("the limit is %d; it must be at least 1", p.limit)
	}
	if p.lease != nil && *p.lease <= 0 {
		return nil, invalid("the lease is %v; it must be positive", *p.lease)
	}
	if err := checkName("group", group); err != nil {
		return nil, err
	}
	waitUntil := time.Now().Add(p.wait)
	err = c.call(ctx, p.wait, func(ctx context.Context) error {
		var stale *route
		for {
			route, err := c.routes.cached(ctx, target{stream, group}, stale)
			if err != nil {
				return err
			}
			if messages, err = p.run(ctx, c, route, waitUntil); stale != nil || !isMisrouted(err) {
				return err
			}
			stale = route
		}
	})
	return messages, err
}

func (p *poll) run(ctx context.Context, client *Client, route *route, waitUntil time.Time) (messages []*Message, err error) {
	c := &Consumer{client: client, prefetch: p.limit, isPoll: true}
	if p.lease != nil {
		c.leaseLength = *p.lease
	}
	lock := &client.mu
	lock.Lock()
	defer lock.Unlock()
	if err := c.attach(route); err != nil {
		return nil, err
	}
	hasResult := func() bool { return c.buffer.Len() > 0 || c.err != nil }
	isDrained := func() bool {
		return !slices.ContainsFunc(c.attachments, func(a *attachment) bool { return !a.confirmed || a.hasWork })
	}
	c.changed.waitAtMost(ctx, time.Until(waitUntil), lock, hasResult)
	c.changed.wait(ctx, lock, func() bool { return hasResult() || isDrained() })
	c.changed.waitAtMost(ctx, pollFillTime, lock, func() bool { return c.slots == p.limit || c.err != nil || isDrained() })

	if err = c.err; ctx.Err() != nil {
		err = cutShort(ctx, ErrUnavailable, c.diagnosis())
	}
	for err == nil && c.buffer.Len() > 0 {
		m := c.buffer.Front().Value.(*Message)
		c.unbuffer(m)
		messages = append(messages, m)
	}
	c.beginClose()
	mayBeGranted := func(a *attachment) bool { return a.attached && a.hadCredit }
	c.changed.waitAtMost(client.lifetime, pollLeaveTime, lock, func() bool {
		return !slices.ContainsFunc(c.attachments, mayBeGranted) && !c.isSettling()
	})
	return messages, err
}
