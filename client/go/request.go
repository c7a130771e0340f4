package tenure

import (
	"container/list"
	"context"
)

// A request is a part of a publication, or the settlement of one message, on its way through a
// shard's session.
//
// The queues need no limit of their own. A queued part only points to the records of a caller who
// is blocked, and leaves the queue when that caller gives up. A settlement without a caller is for
// a message that a consumer holds.
type request struct {
	shard   uint32
	part    *part
	message *Message
	settlement

	queued    *list.Element // Nil once it is in a write.
	waiter    *waiter       // Nil if nobody waits for err, or no longer.
	abandoned bool          // Its caller has left, and may have reused its records.
	err       error
}

// A waiter is a caller who is blocked until all its requests have been reported.
type waiter struct {
	pending int
	done    chan struct{}
}

// finish is called once, when the request leaves the session.
func (r *request) finish(err error) {
	if r.message != nil {
		r.message.settlementEnded(r.settlement, err)
	}
	r.report(err)
}

func (r *request) report(err error) {
	if w := r.waiter; w != nil {
		r.waiter, r.err = nil, err
		if w.pending--; w.pending == 0 {
			close(w.done)
		}
	}
}

// await submits requests, of which there is at least one, and returns when each has its err set.
func (c *Client) await(ctx context.Context, requests []*request) {
	w := &waiter{pending: len(requests), done: make(chan struct{})}
	c.mu.Lock()
	for _, r := range requests {
		r.waiter = w
		c.link(r.shard).submit(r)
	}
	if ctx.Err() == nil { // Otherwise the lock is kept, so that nothing is sent.
		c.mu.Unlock()
		select {
		case <-w.done:
			return
		case <-ctx.Done():
		}
		c.mu.Lock()
	}
	defer c.mu.Unlock()
	for _, r := range requests {
		switch link := c.links[r.shard]; {
		case r.waiter == nil:
		case r.queued != nil:
			link.session.dequeue(r)
			r.finish(cutShort(ctx, ErrUnavailable, link.leader.diagnosis()))
		default:
			r.abandoned = true
			r.report(cutShort(ctx, ErrOutcomeUnknown, link.leader.diagnosis()))
		}
	}
}
