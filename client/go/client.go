// Package tenure is the Go client of Tenure, a replicated work queue.
//
// A [Client] publishes records to streams. Each group of a stream gets every record, and leases it
// to one consumer at a time as a [Message], which that consumer settles:
//
//	for msg, err := range consumer.Messages(ctx) {
//		if err != nil {
//			return err
//		}
//		if err := send(msg.Payload); err != nil {
//			msg.RetryAfter(30*time.Second, err)
//		} else {
//			msg.Complete()
//		}
//	}
//
// A call follows its shard's leader through failovers until its context ends. The client's timeout
// applies where the context has no deadline.
package tenure

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"
)

// closeTimeout is how long a client or a consumer that closes waits for the cluster.
const closeTimeout = 5 * time.Second

// A Client talks to one cluster. It is safe for concurrent use, and concurrent publishes and
// settlements share requests, so a program needs only one.
type Client struct {
	timeout    time.Duration
	cluster    *cluster
	routes     *routes
	lifetime   context.Context // Ends when Close has stopped waiting.
	terminate  context.CancelCauseFunc
	goroutines sync.WaitGroup
	closeOnce  sync.Once

	// mu also guards the state of every link, consumer and message. It is never held during I/O.
	mu            sync.Mutex
	closing       bool
	sharedTimeout sharedTimeout
	calls         int // How many are under way.
	links         map[uint32]*link
	consumers     map[*Consumer]struct{}
	progress      condition // A call has ended, or a link may have become idle.
}

// New makes a client, which connects on its first call. What no option sets is taken from the
// environment.
func New(options ...Option) (*Client, error) {
	config := configFromEnvironment()
	for _, option := range options {
		option(&config)
	}
	if config.timeout <= 0 {
		return nil, invalid("the timeout is %v; it must be positive", config.timeout)
	}
	seeds, err := config.seeds()
	if err != nil {
		return nil, err
	}
	dialOptions, err := config.dialOptions()
	if err != nil {
		return nil, err
	}
	c := &Client{
		timeout:   config.timeout,
		links:     map[uint32]*link{},
		consumers: map[*Consumer]struct{}{},
	}
	c.lifetime, c.terminate = context.WithCancelCause(context.Background())
	c.cluster = newCluster(c.lifetime, seeds, dialOptions, cmp.Or(config.logger, slog.Default()))
	c.routes = newRoutes(c.cluster.leader(catalogID))
	spawn(&c.goroutines, c.cluster.refreshAddresses)
	return c, nil
}

// Close closes the client's consumers and subscriptions, and gives the calls under way up to five
// seconds to finish. It returns [ErrOutcomeUnknown] if that was not enough. Either way, the client's
// goroutines have ended and its connections are closed.
func (c *Client) Close() (err error) {
	c.closeOnce.Do(func() {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		c.mu.Lock()
		c.closing = true
		for consumer := range c.consumers {
			consumer.beginClose()
		}
		if !c.progress.wait(ctx, &c.mu, c.isIdle) {
			err = cutShort(ctx, ErrOutcomeUnknown, "closed with requests unanswered")
		}
		c.terminate(ErrClosed)
		c.progress.wait(context.Background(), &c.mu, func() bool { return c.calls == 0 })
		c.mu.Unlock()
		c.goroutines.Wait()
		c.cluster.disconnect()
	})
	return err
}

func (c *Client) isIdle() bool {
	for _, link := range c.links {
		if link.hasWork() {
			return false
		}
	}
	return c.calls == 0
}

// call runs the body of a public call, which Close then waits for. If the context has no deadline,
// it gets one after wait and the client's timeout.
func (c *Client) call(ctx context.Context, wait time.Duration, body func(context.Context) error) error {
	c.mu.Lock()
	if c.closing {
		c.mu.Unlock()
		return ErrClosed
	}
	c.calls++
	if wait == 0 && ctx.Done() == nil {
		ctx = c.sharedTimeout.get(c.timeout)
	}
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		c.calls--
		c.progress.broadcast()
		c.mu.Unlock()
	}()
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, time.Now().Add(wait).Add(c.timeout))
		defer cancel()
	}
	return body(ctx)
}

// A sharedTimeout gives one context to all the calls that begin at about the same time and cannot
// be cancelled. A timer for each would be a large part of their cost.
type sharedTimeout struct {
	ctx        context.Context
	release    context.CancelFunc // Never called: the context ends by its deadline.
	validUntil time.Time
}

// get returns a context that ends after the timeout, or up to a thousandth of it later.
func (s *sharedTimeout) get(timeout time.Duration) context.Context {
	if now := time.Now(); !now.Before(s.validUntil) {
		s.validUntil = now.Add(timeout / 1000)
		s.ctx, s.release = context.WithDeadline(context.Background(), s.validUntil.Add(timeout))
	}
	return s.ctx
}

// link returns a shard's link, and starts it on first use. The caller holds mu.
func (c *Client) link(shard uint32) *link {
	if c.links[shard] == nil {
		c.links[shard] = newLink(c, shard)
		spawn(&c.goroutines, c.links[shard].run)
	}
	return c.links[shard]
}

func spawn(group *sync.WaitGroup, run func()) {
	group.Add(1)
	go func() {
		defer group.Done()
		run()
	}()
}
