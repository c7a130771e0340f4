package tenure

// Packing requests into a write. A node's cost is mostly for each command, so settlements that
// differ only in their offsets share one, and so do parts for one stream.

import (
	"slices"
	"time"

	"tenure/internal/pb"
)

// Settlements and parts may each take half of the commands and items that a write can hold.
const (
	maxCommandsOfKind = 512
	maxSettlements    = 4096
)

type write struct {
	encoded      *pb.Write
	commands     []*command
	packedAt     time.Time
	onLink       bool // It has been sent on the current link.
	mayBeApplied bool // It was sent on an earlier link, which broke.
}

// A command is the requests that one Settle or one Append carries.
type command struct {
	requests []*request
	size     int // Of its parts.
}

// pack makes a write of as many queued requests as fit, and at least one.
func (s *session) pack() *write {
	w := &write{packedAt: time.Now()}
	hasLarge := s.parts.Len() > 0 && first(&s.parts).part.size > maxBatchBytes
	if !hasLarge || !s.largeIsNext {
		s.packSettlements(w)
	}
	if s.largeIsNext = hasLarge && len(w.commands) > 0; !s.largeIsNext {
		s.packParts(w)
	}
	w.encoded = &pb.Write{Sequence: s.answered + 1, Answered: s.answered}
	for _, command := range w.commands {
		w.encoded.Commands = append(w.encoded.Commands, command.encode())
	}
	return w
}

func (s *session) packSettlements(w *write) {
	type key struct {
		lease *lease
		settlement
	}
	commands := map[key]*command{}
	for range maxSettlements {
		r := first(&s.settlements)
		// A message's second settlement waits for the next write, which keeps the two in order.
		if r == nil || r.message.inWrite || len(commands) == maxCommandsOfKind {
			break
		}
		k := key{r.message.lease, r.settlement}
		command := commands[k]
		if command == nil {
			command = w.addCommand()
			commands[k] = command
		}
		s.dequeue(r)
		command.requests = append(command.requests, r)
		r.message.inWrite = true
		r.message.settlementSent(r.settlement)
	}
	for _, command := range commands {
		for _, r := range command.requests {
			r.message.inWrite = false
		}
	}
}

// packParts takes no more in all than one batch may hold.
func (s *session) packParts(w *write) {
	shared := map[*route]*command{}
	records, size, limit := 0, 0, len(w.commands)+maxCommandsOfKind
	for r := first(&s.parts); r != nil && len(w.commands) < limit; r = first(&s.parts) {
		p := r.part
		if records > 0 && (records+len(p.indexes) > maxBatchRecords || size+p.size > maxBatchBytes) {
			return
		}
		records, size = records+len(p.indexes), size+p.size
		command := shared[p.route]
		if p.alone {
			command = w.addCommand()
		} else if command == nil || command.size+p.size > p.route.batchBytes {
			command = w.addCommand()
			shared[p.route] = command
		}
		s.dequeue(r)
		command.requests = append(command.requests, r)
		command.size += p.size
	}
}

func (w *write) addCommand() *command {
	c := &command{}
	w.commands = append(w.commands, c)
	return c
}

func (c *command) encode() *pb.Command {
	if c.requests[0].part != nil {
		return &pb.Command{Kind: &pb.Command_Append{Append: c.encodeAppend()}}
	}
	return &pb.Command{Kind: &pb.Command_Settle{Settle: c.encodeSettle()}}
}

func (c *command) encodeAppend() *pb.Append {
	var records []*Outgoing
	for _, r := range c.requests {
		for _, i := range r.part.indexes {
			records = append(records, &r.part.records[i])
		}
	}
	route := c.requests[0].part.route
	return &pb.Append{Stream: route.stream, StreamId: route.streamID, Batch: encodeBatch(records)}
}

func (c *command) encodeSettle() *pb.Settle {
	offsets := make([]uint64, len(c.requests))
	for i, r := range c.requests {
		offsets[i] = r.message.offset
	}
	r := c.requests[0]
	return &pb.Settle{
		Lease:      r.message.lease.id,
		Verb:       r.verb,
		Ranges:     ranges(offsets),
		DurationMs: milliseconds(r.duration),
		Reason:     r.reason,
	}
}

// ranges sorts distinct offsets, and returns their runs as first, count, first, count...
func ranges(offsets []uint64) (runs []uint64) {
	slices.Sort(offsets)
	for i, offset := range offsets {
		if i > 0 && offset == offsets[i-1]+1 {
			runs[len(runs)-1]++
		} else {
			runs = append(runs, offset, 1)
		}
	}
	return runs
}
