package tenure

import (
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"tenure/internal/pb"
)

const (
	fetchBytes = 1 << 20
	fetchWait  = 2 * time.Second // Short, since a frozen node is noticed only after it.
)

// A Start is where a subscription begins. The zero value is [FromNew].
type Start struct {
	position *pb.Position
	offsets  map[uint32]uint64
}

// FromNew starts with the next record to be published.
func FromNew() Start { return Start{} }

// FromBeginning starts with the oldest record that is kept.
func FromBeginning() Start { return FromOffsets(nil) }

// FromTime starts with the first record that was published at or after t.
func FromTime(t time.Time) Start {
	return Start{position: &pb.Position{At: &pb.Position_TimeMs{TimeMs: t.UnixMilli()}}}
}

// FromOffsets starts each shard at its offset. A shard that is left out starts at its beginning.
func FromOffsets(offsets map[uint32]uint64) Start {
	return Start{position: &pb.Position{At: &pb.Position_Beginning{Beginning: true}}, offsets: offsets}
}

func (s Start) on(shard uint32) *pb.Position {
	if offset, ok := s.offsets[shard]; ok {
		return atOffset(offset)
	}
	if s.position == nil {
		return &pb.Position{At: &pb.Position_New{New: true}}
	}
	return s.position
}

func atOffset(offset uint64) *pb.Position {
	return &pb.Position{At: &pb.Position_Offset{Offset: offset}}
}

// A Subscription reads every record of a stream once, in order within each shard, and leases
// nothing. It waits through outages. It is safe for concurrent use, and must be closed.
type Subscription struct {
	client   *Client
	route    *route
	records  chan Record // Unbuffered: each shard's reader holds one fetch.
	lifetime context.Context
	stop     context.CancelCauseFunc
	readers  sync.WaitGroup
}

// Subscribe returns once its position is fixed on every shard, creating the stream if need be. The
// context is for this call alone: the subscription runs until it is closed.
func (c *Client) Subscribe(ctx context.Context, stream string, start Start) (*Subscription, error) {
	s := &Subscription{client: c, records: make(chan Record)}
	err := c.call(ctx, 0, func(ctx context.Context) (err error) {
		if s.route, err = c.routes.resolve(ctx, &pb.ResolveRequest{Stream: stream, Create: true, Fresh: true}); err != nil {
			return err
		}
		for shard := range start.offsets {
			if !slices.Contains(s.route.shards, shard) {
				return invalid("stream %q is on shards %v, not on %d", stream, s.route.shards, shard)
			}
		}
		offsets := map[uint32]uint64{}
		for _, shard := range s.route.shards {
			reply, err := s.fetch(ctx, shard, start.on(shard), 0, 0)
			if err != nil {
				return err
			}
			offsets[shard] = reply.NextOffset
		}
		s.lifetime, s.stop = context.WithCancelCause(c.lifetime)
		for shard, offset := range offsets {
			spawn(&s.readers, func() { s.stop(s.read(shard, offset)) })
		}
		spawn(&c.goroutines, s.readers.Wait)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Subscription) fetch(ctx context.Context, shard uint32, start *pb.Position, maxBytes uint64, wait time.Duration) (*pb.FetchResponse, error) {
	request := &pb.FetchRequest{
		Stream:   s.route.stream,
		StreamId: s.route.streamID,
		Shard:    &shard,
		Start:    start,
		MaxBytes: maxBytes,
		WaitMs:   milliseconds(wait),
	}
	return ask(ctx, s.client.cluster.leader(int(shard)), wait, func(ctx context.Context, conn *grpc.ClientConn) (*pb.FetchResponse, error) {
		return pb.NewBrokerClient(conn).Fetch(ctx, request)
	})
}

// read passes on one shard's records, and returns why it cannot go on.
func (s *Subscription) read(shard uint32, offset uint64) error {
	for {
		reply, err := s.fetch(s.lifetime, shard, atOffset(offset), fetchBytes, fetchWait)
		if err != nil {
			return err
		}
		for _, chunk := range reply.Chunks {
			refused := decodeChunk(shard, chunk, func(record Record) {
				if s.lifetime.Err() != nil {
					return // Or a later record could be taken after one that was dropped.
				}
				select {
				case s.records <- record:
				case <-s.lifetime.Done():
				}
			})
			if refused != nil {
				return refused
			}
		}
		offset = reply.NextOffset
	}
}

// Next waits for a record. If the context ends first, it returns the context's error, and no record
// is lost. Any other error is final: [ErrClosed] after Close, or [ErrNotFound] if the stream has
// been deleted or retention has overtaken the subscription.
func (s *Subscription) Next(ctx context.Context) (Record, error) {
	if err := ctx.Err(); err != nil {
		return Record{}, err
	}
	select {
	case record := <-s.records:
		return record, nil
	case <-ctx.Done():
		return Record{}, ctx.Err()
	case <-s.lifetime.Done():
		return Record{}, context.Cause(s.lifetime)
	}
}

// Records yields what [Subscription.Next] returns. It ends after an error, and without one when the
// subscription is closed. Leaving the loop does not close the subscription.
func (s *Subscription) Records(ctx context.Context) iter.Seq2[Record, error] {
	return untilClosed(ctx, s.Next)
}

// Close ends the subscription. It always returns nil.
func (s *Subscription) Close() error {
	s.stop(ErrClosed)
	s.readers.Wait()
	return nil
}
