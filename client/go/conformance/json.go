package main

// The JSON forms of calls and their answers.

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"tenure"
)

type object = map[string]any

type millis float64

func (ms millis) duration() time.Duration { return time.Duration(ms * millis(time.Millisecond)) }

type call struct {
	Call, Target, Source, Message int
	Op, Stream, Group             string
	Verb, Reason                  string
	Record                        record
	Records                       []record
	Messages                      []int
	Start                         start
	Limit, Senders, Batch         int
	Prefetch                      *int
	Filler                        []byte
	Wait                          millis  `json:"wait_ms"`
	Duration                      millis  `json:"duration_ms"`
	Timeout                       *millis `json:"timeout_ms"`
	Lease                         *millis `json:"lease_ms"`
	MaxHold                       *millis `json:"max_hold_ms"`
}

func (c *call) pollOptions() []tenure.PollOption {
	options := []tenure.PollOption{tenure.Limit(c.Limit), tenure.Wait(c.Wait.duration())}
	if c.Lease != nil {
		options = append(options, tenure.Lease(c.Lease.duration()))
	}
	return options
}

func (c *call) consumeOptions() (options []tenure.ConsumeOption) {
	if c.Prefetch != nil {
		options = append(options, tenure.Prefetch(*c.Prefetch))
	}
	if c.MaxHold != nil {
		options = append(options, tenure.MaxHold(c.MaxHold.duration()))
	}
	return options
}

type record struct {
	Payload   []byte
	Key, ID   string
	Headers   map[string]string
	Priority  int32
	Unique    bool
	Delay     *millis `json:"delay_ms"`
	DueAt     *millis `json:"due_at_ms"`
	ExpiresIn *millis `json:"expires_in_ms"`
	ExpiresAt *millis `json:"expires_at_ms"`
}

func (r record) outgoing() tenure.Outgoing {
	return tenure.Outgoing{
		Payload:  r.Payload,
		Key:      r.Key,
		ID:       r.ID,
		Headers:  r.Headers,
		Delay:    when(r.Delay, r.DueAt),
		Priority: r.Priority,
		Expires:  when(r.ExpiresIn, r.ExpiresAt),
		Unique:   r.Unique,
	}
}

func when(after, at *millis) tenure.When {
	switch {
	case after != nil:
		return tenure.After(after.duration())
	case at != nil:
		return tenure.At(time.UnixMilli(int64(*at)))
	}
	return tenure.When{}
}

type start tenure.Start

func (s *start) UnmarshalJSON(text []byte) error {
	var fields struct {
		Time    *millis `json:"time_ms"`
		Offsets map[uint32]uint64
	}
	switch string(text) {
	case `"new"`:
		*s = start(tenure.FromNew())
	case `"beginning"`:
		*s = start(tenure.FromBeginning())
	default:
		if err := json.Unmarshal(text, &fields); err != nil {
			return err
		}
		*s = start(tenure.FromOffsets(fields.Offsets))
		if fields.Time != nil {
			*s = start(tenure.FromTime(time.UnixMilli(int64(*fields.Time))))
		}
	}
	return nil
}

func encodeReceipt(r tenure.Receipt) object {
	return object{"shard": r.Shard, "offset": r.Offset, "duplicate": r.Duplicate}
}

func encodeRecord(r tenure.Record) object {
	headers := r.Headers
	if headers == nil {
		headers = map[string]string{}
	}
	return object{
		"shard":           r.Shard,
		"offset":          r.Offset,
		"payload":         append([]byte{}, r.Payload...), // Nil would become null.
		"key":             r.Key,
		"id":              r.ID,
		"headers":         headers,
		"priority":        r.Priority,
		"published_at_ms": r.PublishedAt.UnixMilli(),
	}
}

func encodeLedger(l tenure.Ledger) object {
	return object{
		"published": l.Published,
		"ready":     l.Ready,
		"delayed":   l.Delayed,
		"inflight":  l.Inflight,
		"completed": l.Completed,
		"dead":      l.Dead,
		"discarded": l.Discarded,
	}
}

var kinds = map[error]string{
	tenure.ErrUnavailable:      "Unavailable",
	tenure.ErrOutcomeUnknown:   "OutcomeUnknown",
	tenure.ErrLeaseLost:        "LeaseLost",
	tenure.ErrNotFound:         "NotFound",
	tenure.ErrConflict:         "Conflict",
	tenure.ErrInvalidArgument:  "InvalidArgument",
	tenure.ErrTooLarge:         "TooLarge",
	tenure.ErrStreamFull:       "StreamFull",
	tenure.ErrNoDurableStorage: "NoDurableStorage",
	tenure.ErrPermissionDenied: "PermissionDenied",
	tenure.ErrUnsupported:      "Unsupported",
	tenure.ErrClosed:           "Closed",
	errUnknownOp:               "UnknownOp",
}

func encodeError(err error) object {
	encoded := object{"message": err.Error(), "state": nil}
	for kind, name := range kinds {
		if errors.Is(err, kind) {
			encoded["kind"] = name
		}
	}
	if errors.Is(err, context.Canceled) {
		encoded["kind"] = "Cancelled"
	}
	var lost *tenure.LeaseLostError
	if errors.As(err, &lost) && lost.State != "" {
		encoded["state"] = lost.State
	}
	var partial *tenure.PublishError
	if errors.As(err, &partial) {
		encoded["results"] = each(partial.Results, encodeResult)
	}
	return encoded
}

func encodeResult(result tenure.PublishResult) object {
	if result.Err != nil {
		return encodeError(result.Err)
	}
	return encodeReceipt(result.Receipt)
}

func each[From, To any](values []From, convert func(From) To) []To {
	converted := make([]To, len(values))
	for i, value := range values {
		converted[i] = convert(value)
	}
	return converted
}
