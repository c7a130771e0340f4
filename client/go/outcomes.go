package tenure

// Handing a command's outcome out to the requests that shared it.

import (
	"time"

	"tenure/internal/pb"
)

// conclude finishes the command's requests, or returns them to be sent again.
func (c *command) conclude(outcome *pb.Outcome, sentAt time.Time) (again []*request) {
	isAppend := c.requests[0].part != nil
	switch {
	case outcome.GetRefused() != nil && isAppend && len(c.requests) > 1:
		for _, r := range c.requests {
			r.part.alone = true
		}
		return c.requests
	case outcome.GetRefused().GetReason() == pb.Refusal_BUSY:
		return c.requests
	case outcome.GetRefused() != nil:
		c.finish(refusalFromProto(outcome.GetRefused()))
	case isAppend:
		c.concludeAppend(outcome.GetAppended())
	default:
		c.concludeSettle(outcome.GetSettled(), sentAt)
	}
	return nil
}

func (c *command) concludeAppend(appended *pb.Appended) {
	next, duplicates, position := appended.GetFirstOffset(), 0, uint32(0)
	duplicatePositions := appended.GetDuplicateIndexes()
	for _, r := range c.requests {
		for _, i := range r.part.indexes {
			receipt := Receipt{Shard: r.shard, Offset: next}
			if duplicates < len(duplicatePositions) && duplicatePositions[duplicates] == position {
				receipt.Offset, receipt.Duplicate = cell(appended.DuplicateOffsets, duplicates), true
				duplicates++
			} else {
				next++
			}
			position++
			if !r.abandoned {
				r.part.results[i].Receipt = receipt
			}
		}
		r.finish(nil)
	}
}

func (c *command) concludeSettle(settled *pb.Settled, sentAt time.Time) {
	lost := map[uint64]error{}
	for _, run := range settled.GetLost() {
		for i := range uint64(run.Count) {
			lost[run.FirstOffset+i] = &LeaseLostError{State: states[run.State]}
		}
	}
	for _, r := range c.requests {
		err := lost[r.message.offset]
		if err == nil && r.verb == pb.Verb_EXTEND {
			r.message.expiresAt = sentAt.Add(r.duration)
		}
		r.finish(err)
	}
}

func (c *command) finish(err error) {
	for _, r := range c.requests {
		r.finish(err)
	}
}
