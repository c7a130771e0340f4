package tenure

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"tenure/internal/pb"
)

const maxReasonBytes = 4 << 10

// A Message is a leased record. Settle it once: complete, retry, fail or release it. Each of those
// returns when the shard has committed it, or with a [*LeaseLostError].
//
// A reason is optional, and is formatted as by [fmt.Sprint], so it may be a string or an error.
type Message struct {
	Record
	// Attempts is 1 on first delivery.
	Attempts int

	lease      *lease
	offset     uint64 // The program may change the Record.
	size       int
	expiresAt  time.Time     // When the lease ends, as far as this client knows.
	renewUntil time.Time     // From then on, the lease is left to expire.
	buffered   *list.Element // Its place in the consumer's buffer, until it is handed out.
	takesSlot  bool          // It counts against the prefetch.
	settling   int           // How many of its settlements are queued or in flight.
	inWrite    bool          // The write that is being packed has one of them.
}

// A lease is what the messages of one delivery share.
type lease struct {
	id       string
	shard    uint32
	length   time.Duration
	consumer *Consumer
}

type settlement struct {
	verb     pb.Verb
	duration time.Duration
	reason   string
}

// Complete marks the record as done, for good.
func (m *Message) Complete() error { return m.CompleteContext(context.Background()) }

// CompleteContext is [Message.Complete] with a context.
func (m *Message) CompleteContext(ctx context.Context) error {
	return m.settle(ctx, pb.Verb_COMPLETE, 0, nil)
}

// Retry makes the record ready again at once, or a dead letter if this was its last attempt.
func (m *Message) Retry(reason ...any) error { return m.RetryContext(context.Background(), reason...) }

// RetryContext is [Message.Retry] with a context.
func (m *Message) RetryContext(ctx context.Context, reason ...any) error {
	return m.settle(ctx, pb.Verb_RETRY, 0, reason)
}

// RetryAfter is [Message.Retry] after a delay.
func (m *Message) RetryAfter(delay time.Duration, reason ...any) error {
	return m.RetryAfterContext(context.Background(), delay, reason...)
}

// RetryAfterContext is [Message.RetryAfter] with a context.
func (m *Message) RetryAfterContext(ctx context.Context, delay time.Duration, reason ...any) error {
	return m.settle(ctx, pb.Verb_RETRY_AFTER, delay, reason)
}

// Fail makes the record a dead letter at once.
func (m *Message) Fail(reason ...any) error { return m.FailContext(context.Background(), reason...) }

// FailContext is [Message.Fail] with a context.
func (m *Message) FailContext(ctx context.Context, reason ...any) error {
	return m.settle(ctx, pb.Verb_FAIL, 0, reason)
}

// Release makes the record ready again, and gives its attempt back.
func (m *Message) Release() error { return m.ReleaseContext(context.Background()) }

// ReleaseContext is [Message.Release] with a context.
func (m *Message) ReleaseContext(ctx context.Context) error { return m.ReleaseAfterContext(ctx, 0) }

// ReleaseAfter is [Message.Release] after a delay.
func (m *Message) ReleaseAfter(delay time.Duration) error {
	return m.ReleaseAfterContext(context.Background(), delay)
}

// ReleaseAfterContext is [Message.ReleaseAfter] with a context.
func (m *Message) ReleaseAfterContext(ctx context.Context, delay time.Duration) error {
	return m.settle(ctx, pb.Verb_RELEASE, delay, nil)
}

// Extend makes the lease end that long from now. The message has still to be settled.
func (m *Message) Extend(length time.Duration) error {
	return m.ExtendContext(context.Background(), length)
}

// ExtendContext is [Message.Extend] with a context.
func (m *Message) ExtendContext(ctx context.Context, length time.Duration) error {
	return m.settle(ctx, pb.Verb_EXTEND, length, nil)
}

var errNotDelivered = invalid("the message was not delivered by this client")

func (m *Message) settle(ctx context.Context, verb pb.Verb, duration time.Duration, reason []any) error {
	if m.lease == nil {
		return errNotDelivered
	}
	r := m.request(settlement{verb, duration, formatReason(reason)})
	client := m.lease.consumer.client
	return client.call(ctx, 0, func(ctx context.Context) error {
		client.await(ctx, []*request{r})
		return r.err
	})
}

func (m *Message) request(s settlement) *request {
	return &request{shard: m.lease.shard, message: m, settlement: s}
}

func formatReason(reason []any) string {
	if len(reason) == 0 {
		return ""
	}
	text := fmt.Sprint(reason...)
	return strings.ToValidUTF8(text[:min(len(text), maxReasonBytes)], "?")
}

// CompleteMany completes messages, and returns those whose lease was lost. After an error, some may
// be completed and others not.
func (c *Client) CompleteMany(ctx context.Context, messages []*Message) (lost []*Message, err error) {
	if len(messages) == 0 {
		return nil, nil
	}
	requests := make([]*request, len(messages))
	for i, m := range messages {
		if m == nil || m.lease == nil || m.lease.consumer.client != c {
			return nil, errNotDelivered
		}
		requests[i] = m.request(settlement{verb: pb.Verb_COMPLETE})
	}
	err = c.call(ctx, 0, func(ctx context.Context) error {
		c.await(ctx, requests)
		var errs []error
		for _, r := range requests {
			if errors.Is(r.err, ErrLeaseLost) {
				lost = append(lost, r.message)
			} else {
				errs = append(errs, r.err)
			}
		}
		return failureOfAll(errs)
	})
	return lost, err
}
