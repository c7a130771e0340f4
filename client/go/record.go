package tenure

import (
	"encoding/json"
	"fmt"
	"time"
	"unicode/utf8"
)

const (
	// maxRecordBytes is more than any node accepts. The node applies its own limits.
	maxRecordBytes = 33 << 20
	// Upper bounds on what the columns of a batch add to a record, and to each of its headers.
	recordOverhead = 64
	headerOverhead = 8
)

// An Outgoing is a record to publish. Every field may be left out.
type Outgoing struct {
	Payload []byte
	// Key routes the record: those with one key go to one shard, in order.
	Key string
	// ID makes a repeat within the stream's dedupe window a duplicate, which is not stored.
	ID      string
	Headers map[string]string
	// Delay is when groups first see the record. Subscribers see it at once.
	Delay When
	// Priority is from -100 to 100. Within a shard, a higher one is leased first.
	Priority int32
	// Expires is when the record ceases to be leased.
	Expires When
	// Unique also makes it a duplicate while a record with its ID is unfinished in some group.
	Unique bool
}

// Text makes a record whose payload is the text.
func Text(text string) Outgoing { return Outgoing{Payload: []byte(text)} }

// JSON makes a record whose payload is the value as JSON.
func JSON(value any) (Outgoing, error) {
	payload, err := json.Marshal(value)
	if err != nil {
		return Outgoing{}, fmt.Errorf("%w: %w", ErrInvalidArgument, err)
	}
	return Outgoing{Payload: payload}, nil
}

// size is an upper bound on the record's share of an encoded batch.
func (o *Outgoing) size() int {
	size := recordOverhead + len(o.Payload) + len(o.Key) + len(o.ID)
	for name, value := range o.Headers {
		size += headerOverhead + len(name) + len(value)
	}
	return size
}

// check refuses a record that could not even be sent.
func (o *Outgoing) check() error {
	isText := utf8.ValidString(o.Key) && utf8.ValidString(o.ID)
	for name, value := range o.Headers {
		isText = isText && utf8.ValidString(name) && utf8.ValidString(value)
	}
	if !isText {
		return invalid("a record's key, id and headers must be UTF-8")
	}
	if size := o.size(); size > maxRecordBytes {
		return fmt.Errorf("%w: the record has %d bytes; no node takes over 32 MiB", ErrTooLarge, size)
	}
	return nil
}

// A When is a moment, made by [After] or [At]. The zero value means none.
type When struct {
	afterMS, atMS int64 // As on the wire: at most one is set, and it is positive.
}

// longAgo stands for any moment that has passed, since 0 means none.
var longAgo = When{atMS: 1}

// After is the moment that lies d after the record is stored. If d is not positive, it has passed.
func After(d time.Duration) When {
	if d <= 0 {
		return longAgo
	}
	return When{afterMS: milliseconds(d)}
}

// At is a moment by the leader's clock.
func At(t time.Time) When { return When{atMS: max(t.UnixMilli(), longAgo.atMS)} }

// milliseconds rounds up, so that a short duration does not become none. A negative one is 0.
func milliseconds(d time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return (d - 1).Milliseconds() + 1
}

// A Record is a stored record.
type Record struct {
	Shard  uint32
	Offset uint64
	// Payload shares its memory with records that arrived with it. Clone one that is kept for long.
	Payload     []byte
	Key, ID     string // Empty if it has none.
	Headers     map[string]string
	Priority    int32
	PublishedAt time.Time
}

// Text returns the payload as a string.
func (r Record) Text() string { return string(r.Payload) }

// DecodeJSON reads the payload into a value, as [json.Unmarshal] does.
func (r Record) DecodeJSON(value any) error { return json.Unmarshal(r.Payload, value) }
