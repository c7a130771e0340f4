package tenure

// Callers that were answered together come back one by one. If the first had a commit to itself,
// the crowd would stay split in two, at twice the cost. So the next write is held back while they
// are still coming, but for no longer than missing a write would take.

import "time"

const (
	minCrowd   = 32 // Fewer are not waited for.
	maxGather  = 20 * time.Millisecond
	gatherStep = time.Millisecond
)

// A crowd is the requests that were in the last write, or had queued behind it.
type crowd struct {
	size      int
	roundTrip time.Duration // How long that write took.
}

// isAwaited reports whether to wait for more than have been queued.
func (c crowd) isAwaited(queued int, waited time.Duration) bool {
	return c.size >= minCrowd && queued < min(c.size, maxBatchRecords) && waited < min(c.roundTrip, maxGather)
}

// gather returns once the crowd is back, or a step has brought nobody.
func (l *link) gather() {
	s, started := &l.session, time.Now()
	for before := 0; ; time.Sleep(gatherStep) {
		l.client.mu.Lock()
		queued := s.queued()
		isComing := s.inFlight == nil && queued > before && s.crowd.isAwaited(queued, time.Since(started))
		l.client.mu.Unlock()
		if !isComing {
			return
		}
		before = queued
	}
}
