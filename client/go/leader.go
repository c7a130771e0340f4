package tenure

// Finding leaders. The catalog and each shard have a leader, and a connection of their own to the
// node that is taken for it. When that node refuses or fails, the next try goes to the address in
// its redirect, or else to the next known address. Each try makes a new connection, so a TCP
// balancer leads to every node in time. Each begins with Admin.Status, which shows that the node is
// alive and gives the addresses of the others.

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"

	"tenure/internal/pb"
)

const (
	connectTimeout = 2 * time.Second
	minBackoff     = 25 * time.Millisecond
	maxBackoff     = 400 * time.Millisecond
	maxBusyRetries = 4 // After so many in a row, another node is tried.
	suspectAfter   = 500 * time.Millisecond
	warnAfter      = 3 * time.Second // An election takes less.
	warnEvery      = 30 * time.Second
)

// patience is how long a node may stay silent. It doubles with each stall in a row, so that a large
// message gets through a slow network.
func patience(stalls int) time.Duration { return 3 * time.Second << min(stalls, 4) }

// A leader is the search for the node that leads one shard, or the catalog.
type leader struct {
	cluster *cluster
	name    string
	turn    chan struct{} // Held by whoever connects; the others then share that connection.

	current      *grpc.ClientConn
	next         string // The address of the current connection, or of the next if there is none.
	redirected   bool   // That address came from a redirect.
	wasListed    bool   // The cluster listed that address when the current connection was made.
	cursor       int
	backoffs     int
	retryAt      time.Time
	overdueSince time.Time // When the first answer was due that a caller gave up on.
	failingSince time.Time
	lastFailure  string
}

// connect returns the current connection, or makes one try at a new one.
func (l *leader) connect(ctx context.Context) (*grpc.ClientConn, *refusal) {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return nil, refusalFromStatus(ctx.Err())
	}
	l.leaveIfRemoved()
	l.cluster.mu.Lock()
	current, address, pause := l.current, l.next, time.Until(l.retryAt)
	l.cluster.mu.Unlock()
	if pause > 0 {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, refusalFromStatus(ctx.Err())
		}
	}
	if current != nil {
		return current, nil
	}
	started := time.Now()
	conn, err := l.dial(ctx, address)
	if err == nil {
		return conn, nil
	}
	refused := refusalFromStatus(err)
	if strings.Contains(refused.message, "server preface") { // What answered does not speak HTTP/2.
		refused.message += " (is this a gateway, or a node that uses TLS?)"
	}
	if l.isAtFault(ctx, started) {
		l.failed(nil, refused)
	}
	return nil, refused
}

// leaveIfRemoved spares the next call a wait for a machine that is off by now.
func (l *leader) leaveIfRemoved() {
	l.cluster.mu.Lock()
	conn, isRemoved := l.current, l.wasListed && !slices.Contains(l.cluster.listed, l.next)
	l.cluster.mu.Unlock()
	if conn != nil && isRemoved {
		l.failed(conn, unanswered("the node has been removed"))
	}
}

func (l *leader) dial(ctx context.Context, address string) (*grpc.ClientConn, error) {
	conn, err := grpc.NewClient(targetPrefix+address, l.cluster.dialOptions...)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if _, err := l.cluster.askStatus(ctx, conn); err != nil {
		conn.Close()
		return nil, err
	}
	l.cluster.mu.Lock()
	defer l.cluster.mu.Unlock()
	l.current, l.wasListed = conn, slices.Contains(l.cluster.listed, address)
	return conn, nil
}

// isAtFault reports whether a failed try counts against the node, whose answer was due from the
// given time on. Tries that their callers gave up do so once they have gone unanswered for a while.
// Otherwise, callers with short deadlines would never leave a frozen node, or keep leaving sound ones.
func (l *leader) isAtFault(ctx context.Context, due time.Time) bool {
	if deadline, ok := ctx.Deadline(); ctx.Err() == nil && (!ok || time.Until(deadline) > 0) {
		return true
	}
	l.cluster.mu.Lock()
	defer l.cluster.mu.Unlock()
	if l.overdueSince.IsZero() {
		l.overdueSince = due
	}
	return time.Since(l.overdueSince) > suspectAfter
}

// failed chooses where and when to try next. The connection is nil if none could be made.
func (l *leader) failed(conn *grpc.ClientConn, refused *refusal) {
	c := l.cluster
	c.mu.Lock()
	if conn != l.current {
		c.mu.Unlock()
		return // Another call on that connection has failed first.
	}
	l.lastFailure = fmt.Sprintf("%s at %s: %s", l.name, l.next, refused.message)
	if l.failingSince.IsZero() {
		l.failingSince = time.Now()
	}
	mustWarn := time.Since(l.failingSince) > warnAfter && time.Since(c.warnedAt) > warnEvery
	if mustWarn {
		c.warnedAt = time.Now()
	}
	stays := conn != nil && refused.reason == pb.Refusal_BUSY && l.backoffs < maxBusyRetries
	if stays || l.moveOn(refused.leader) {
		backoff := min(minBackoff<<min(l.backoffs, 10), maxBackoff)
		l.retryAt = time.Now().Add(backoff/2 + rand.N(backoff/2))
		l.backoffs++
	}
	c.mu.Unlock()
	if conn != nil && !stays {
		conn.Close()
	}
	if mustWarn {
		c.logger.Warn("tenure: no leader can be reached", "cause", l.diagnosis())
	}
}

// moveOn picks the next address, and reports whether to back off first. A first redirect is
// followed at once, and addresses that are out of reach cost only one pause for each round.
func (l *leader) moveOn(redirect string) (backOff bool) {
	wasConnected, wasRedirected := l.current != nil, l.redirected
	l.current, l.redirected, l.overdueSince = nil, redirect != "", time.Time{}
	if l.redirected {
		l.next = redirect
		return wasRedirected
	}
	addresses, previous := l.cluster.addresses, l.next
	// A retired seed is a last resort: if its machine is off, each try takes connectTimeout.
	if time.Since(l.failingSince) > warnAfter {
		addresses = slices.Concat(addresses, l.cluster.retired)
	}
	backOff = wasConnected
	for range addresses {
		l.cursor = (l.cursor + 1) % len(addresses)
		backOff = backOff || l.cursor == 0
		if l.next = addresses[l.cursor]; l.next != previous {
			break
		}
	}
	return backOff
}

func (l *leader) succeeded() {
	l.cluster.mu.Lock()
	defer l.cluster.mu.Unlock()
	l.backoffs, l.redirected, l.lastFailure = 0, false, ""
	l.overdueSince, l.failingSince = time.Time{}, time.Time{}
}

// diagnosis describes the last failure, or is empty if there has been a success since.
func (l *leader) diagnosis() string {
	l.cluster.mu.Lock()
	defer l.cluster.mu.Unlock()
	return l.lastFailure
}

// ask repeats a unary call, which must be safe to repeat, until the leader answers it or refuses it
// for good. The request lets the node take as long as wait.
func ask[Reply any](ctx context.Context, l *leader, wait time.Duration, rpc func(context.Context, *grpc.ClientConn) (*Reply, error)) (*Reply, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.cluster.lifetime, cancel)()
	for stalls := 0; ctx.Err() == nil; {
		conn, refused := l.connect(ctx)
		if refused == nil {
			due := time.Now().Add(wait)
			try, endTry := context.WithDeadline(ctx, due.Add(patience(stalls)))
			reply, err := rpc(try, conn)
			endTry()
			if err == nil {
				l.succeeded()
				return reply, nil
			}
			if time.Since(due) >= patience(stalls) {
				stalls++
			}
			if refused = refusalFromStatus(err); !refused.isTemporary() {
				l.succeeded()
			} else if l.isAtFault(ctx, due) {
				l.failed(conn, refused)
			}
		}
		if !refused.isTemporary() {
			return nil, refused
		}
	}
	if l.cluster.lifetime.Err() != nil {
		return nil, ErrClosed
	}
	return nil, cutShort(ctx, ErrUnavailable, l.diagnosis())
}
