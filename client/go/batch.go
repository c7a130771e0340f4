package tenure

// Records travel in batches, by column: all payloads in one blob, then all keys, and so on. A column
// that no record uses is empty.

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"tenure/internal/pb"
)

// The limits of a batch that holds more than one record.
const (
	maxBatchRecords = 4096
	maxBatchBytes   = 1 << 20
)

// encodeBatch takes records that have passed their check.
func encodeBatch(records []*Outgoing) []byte {
	batch := &pb.Batch{
		Version:      1,
		PayloadSizes: make([]uint32, len(records)),
		Keys:         column(records, func(o *Outgoing) string { return o.Key }),
		Ids:          column(records, func(o *Outgoing) string { return o.ID }),
		Headers:      column(records, encodeHeaders),
		DelaysMs:     column(records, func(o *Outgoing) uint64 { return uint64(o.Delay.afterMS) }),
		Priorities:   column(records, func(o *Outgoing) int32 { return o.Priority }),
		ExpireInMs:   column(records, func(o *Outgoing) uint64 { return uint64(o.Expires.afterMS) }),
		ExpireAtMs:   column(records, func(o *Outgoing) uint64 { return uint64(o.Expires.atMS) }),
		DueAtMs:      column(records, encodeDueAt),
		Unique:       column(records, func(o *Outgoing) bool { return o.Unique }),
	}
	if len(batch.Priorities)+len(batch.ExpireInMs)+len(batch.ExpireAtMs)+len(batch.DueAtMs)+len(batch.Unique) > 0 {
		batch.Version = 2
	}
	total := 0
	for i, record := range records {
		batch.PayloadSizes[i] = uint32(len(record.Payload))
		total += len(record.Payload)
	}
	batch.Payloads = make([]byte, 0, total)
	for _, record := range records {
		batch.Payloads = append(batch.Payloads, record.Payload...)
	}
	encoded, _ := proto.Marshal(batch) // Only text that is not UTF-8 could fail.
	return encoded
}

// column returns each record's value, or nil if all are zero.
func column[T comparable](records []*Outgoing, valueOf func(*Outgoing) T) []T {
	var values []T
	var zero T
	for i, record := range records {
		if value := valueOf(record); value != zero {
			if values == nil {
				values = make([]T, len(records))
			}
			values[i] = value
		}
	}
	return values
}

// encodeHeaders returns nil for none, which protobuf encodes as an empty message.
func encodeHeaders(record *Outgoing) *pb.Headers {
	if len(record.Headers) == 0 {
		return nil
	}
	headers := &pb.Headers{}
	for name, value := range record.Headers {
		headers.Pairs = append(headers.Pairs, name, value)
	}
	return headers
}

func encodeDueAt(record *Outgoing) uint64 {
	if record.Delay == longAgo {
		return 0 // No delay says the same, and needs no batch of version 2.
	}
	return uint64(record.Delay.atMS)
}

// decodeDelivery returns the messages in the order in which to run them.
func decodeDelivery(shard uint32, delivery *pb.Delivery) ([]*Message, *refusal) {
	lease := &lease{id: delivery.Lease, shard: shard, length: time.Duration(delivery.LeaseMs) * time.Millisecond}
	messages := make([]*Message, 0, min(delivery.Count, maxBatchRecords))
	size := int(delivery.Size / uint64(max(delivery.Count, 1)))
	for _, leased := range delivery.Leased {
		refused := decodeChunk(shard, leased.Chunk, func(record Record) {
			messages = append(messages, &Message{
				Record: record, Attempts: int(leased.Attempts), lease: lease, offset: record.Offset, size: size,
			})
		})
		if refused != nil {
			return nil, refused
		}
	}
	if len(delivery.Order) > 0 {
		rank := make(map[uint64]int, len(delivery.Order))
		for i, offset := range delivery.Order {
			rank[offset] = i
		}
		slices.SortFunc(messages, func(a, b *Message) int { return rank[a.offset] - rank[b.offset] })
	}
	return messages, nil
}

// decodeChunk passes each record of a chunk to yield.
func decodeChunk(shard uint32, chunk *pb.Chunk, yield func(Record)) *refusal {
	var batch pb.Batch
	if err := proto.Unmarshal(chunk.GetBatch(), &batch); err != nil {
		return errUnreadable
	}
	if batch.Version == 1 {
		batch.Priorities = nil // The field means nothing before version 2.
	}
	payloads, publishedAt := batch.Payloads, time.UnixMilli(chunk.GetPublishedAtMs())
	for i, size := range batch.PayloadSizes {
		if uint64(size) > uint64(len(payloads)) {
			return errUnreadable
		}
		yield(Record{
			Shard:       shard,
			Offset:      chunk.FirstOffset + uint64(i),
			Payload:     payloads[:size:size],
			Key:         cell(batch.Keys, i),
			ID:          cell(batch.Ids, i),
			Headers:     decodeHeaders(cell(batch.Headers, i).GetPairs()),
			Priority:    cell(batch.Priorities, i),
			PublishedAt: publishedAt,
		})
		payloads = payloads[size:]
	}
	return nil
}

var errUnreadable = &refusal{reason: pb.Refusal_UNSUPPORTED, message: "the node sent what this client cannot read"}

func cell[T any](column []T, i int) (value T) {
	if i < len(column) {
		return column[i]
	}
	return value
}

func decodeHeaders(pairs []string) map[string]string {
	if len(pairs) == 0 {
		return nil
	}
	headers := make(map[string]string, len(pairs)/2)
	for ; len(pairs) >= 2; pairs = pairs[2:] {
		headers[pairs[0]] = pairs[1]
	}
	return headers
}
