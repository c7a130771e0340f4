package tenure

import (
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"regexp"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"

	"tenure/internal/pb"
)

const maxRoutes = 16384

// A target names a stream and, unless that is empty, one of its groups.
type target struct{ stream, group string }

var namePattern = regexp.MustCompile(`^[A-Za-z0-9._:-]{1,200}$`)

func checkName(what, name string) error {
	if !namePattern.MatchString(name) {
		return invalid("the %s name %.200q must be 1 to 200 letters, digits, '.', '_', '-' or ':'", what, name)
	}
	return nil
}

// A route says where a target lives. Requests carry its ids, so a shard refuses those that were
// routed for a stream or group that has since been deleted.
type route struct {
	target
	streamID, groupID uint64
	shards            []uint32
	batchBytes        int
	turn              atomic.Uint32
}

// nextShard gives the shards in turn.
func (r *route) nextShard() int { return int(r.turn.Add(1) % uint32(len(r.shards))) }

// shardOf returns the index in shards at which a record belongs, or anyShard if it may go to any.
func (r *route) shardOf(record *Outgoing, anyShard int) int {
	text := cmp.Or(record.Key, record.ID)
	if text == "" {
		return anyShard
	}
	return int(crc32.ChecksumIEEE([]byte(text)) % uint32(len(r.shards)))
}

// routes asks the catalog for routes, and caches those of publishes and polls.
type routes struct {
	catalog *leader
	mu      sync.Mutex
	cache   map[target]*lookup
}

type lookup struct {
	done  chan struct{}
	route *route // Nil until done, and after a failure.
}

func newRoutes(catalog *leader) *routes {
	return &routes{catalog: catalog, cache: map[target]*lookup{}}
}

// cached returns a route other than stale, and creates the target if need be. Concurrent callers
// share one lookup. If that fails, as when its caller gives up, the next of them makes another.
func (r *routes) cached(ctx context.Context, t target, stale *route) (*route, error) {
	for {
		r.mu.Lock()
		known := r.cache[t]
		if known == nil || stale != nil && known.route == stale {
			return r.refresh(ctx, t, stale != nil)
		}
		route := known.route
		r.mu.Unlock()
		if route != nil {
			return route, nil
		}
		select {
		case <-known.done:
		case <-ctx.Done():
			return nil, cutShort(ctx, ErrUnavailable, r.catalog.diagnosis())
		}
	}
}

// refresh is called with mu held, and releases it.
func (r *routes) refresh(ctx context.Context, t target, fresh bool) (*route, error) {
	if len(r.cache) >= maxRoutes {
		clear(r.cache)
	}
	mine := &lookup{done: make(chan struct{})}
	r.cache[t] = mine
	r.mu.Unlock()
	route, err := r.resolve(ctx, &pb.ResolveRequest{Stream: t.stream, Group: t.group, Create: true, Fresh: fresh})
	r.mu.Lock()
	defer r.mu.Unlock()
	if mine.route = route; err != nil && r.cache[t] == mine {
		delete(r.cache, t)
	}
	close(mine.done)
	return route, err
}

func (r *routes) resolve(ctx context.Context, request *pb.ResolveRequest) (*route, error) {
	if err := checkName("stream", request.Stream); err != nil {
		return nil, err
	}
	reply, err := ask(ctx, r.catalog, 0, func(ctx context.Context, conn *grpc.ClientConn) (*pb.ResolveResponse, error) {
		return pb.NewAdminClient(conn).Resolve(ctx, request)
	})
	if err != nil {
		return nil, err
	}
	if len(reply.Stream.GetShardIds()) == 0 {
		return nil, errUnreadable
	}
	route := &route{
		target:     target{request.Stream, request.Group},
		streamID:   reply.Stream.GetId(),
		groupID:    reply.Group.GetId(),
		shards:     reply.Stream.GetShardIds(),
		batchBytes: maxBatchBytes,
	}
	// A shard refuses and trims whole batches, so each is a small part of what it may hold.
	if limit := uint64(reply.Stream.GetSettings().GetMaxBytes()); limit > 0 {
		route.batchBytes = int(min(limit/uint64(len(route.shards))/16, maxBatchBytes))
	}
	route.turn.Store(rand.Uint32()) // Or short-lived clients would all favour one shard.
	return route, nil
}

// isMisrouted reports whether a shard's refusal may be due to a stale route.
func isMisrouted(err error) bool {
	if err == nil {
		return false
	}
	var refused *refusal
	return errors.As(err, &refused) &&
		(refused.reason == pb.Refusal_NOT_FOUND || refused.reason == pb.Refusal_WRONG_SHARD)
}
