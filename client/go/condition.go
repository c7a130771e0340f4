package tenure

import (
	"context"
	"sync"
	"time"
)

// A condition is a condition variable whose wait ends with a context. Its methods are called with
// the lock held.
type condition struct {
	changed chan struct{} // Nil while nobody waits.
}

func (c *condition) broadcast() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

// wait reports whether holds became true before the context ended.
func (c *condition) wait(ctx context.Context, lock *sync.Mutex, holds func() bool) bool {
	for !holds() {
		if ctx.Err() != nil {
			return false
		}
		if c.changed == nil {
			c.changed = make(chan struct{})
		}
		changed := c.changed
		lock.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		lock.Lock()
	}
	return true
}

// waitAtMost is wait with a time limit.
func (c *condition) waitAtMost(ctx context.Context, limit time.Duration, lock *sync.Mutex, holds func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return c.wait(ctx, lock, holds)
}
