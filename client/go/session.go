package tenure

// A session makes a write safe to send again. It has one numbered write in flight, made of what was
// queued while it waited for the last, so batches grow with the load. If the link breaks, the next
// link resumes the session and carries the same write. The shard applies each number once, and
// answers a repeat as it did the first time.
//
// A shard that has forgotten the session cannot recognise a repeat. So a write that may have been
// applied is never sent in another session: it fails with ErrOutcomeUnknown. One that was certainly
// not applied is taken apart, and its requests go back to the queues.

import (
	"container/list"
	"errors"
	"fmt"
	"slices"
	"time"

	"tenure/internal/pb"
)

type session struct {
	id          uint64 // 0 if the next link is to open a new one.
	answered    uint64 // The number of the last write that was answered.
	settlements list.List
	parts       list.List
	inFlight    *write
	crowd       crowd
	pausedUntil time.Time // After a command was refused as BUSY.
	largeIsNext bool      // A part that needs a write of its own has let settlements go first.
}

func (s *session) queued() int { return s.settlements.Len() + s.parts.Len() }

func (s *session) hasWork() bool { return s.inFlight != nil || s.queued() > 0 }

func (s *session) queueOf(r *request) *list.List {
	if r.part != nil {
		return &s.parts
	}
	return &s.settlements
}

func (s *session) enqueue(r *request) { r.queued = s.queueOf(r).PushBack(r) }

func (s *session) dequeue(r *request) {
	s.queueOf(r).Remove(r.queued)
	r.queued = nil
}

// requeue returns requests that took no effect to the front of their queues.
func (s *session) requeue(requests []*request) {
	for _, r := range slices.Backward(requests) {
		if r.abandoned {
			r.finish(ErrUnavailable)
		} else {
			r.queued = s.queueOf(r).PushFront(r)
		}
	}
}

// first returns the request at the front of a queue, or nil.
func first(queue *list.List) *request {
	if queue.Len() == 0 {
		return nil
	}
	return queue.Front().Value.(*request)
}

// nextWrite returns the write to send now, if there is one.
func (s *session) nextWrite() *pb.Write {
	if s.inFlight == nil && s.hasWork() && !time.Now().Before(s.pausedUntil) {
		s.inFlight = s.pack()
	}
	if s.inFlight == nil || s.inFlight.onLink {
		return nil
	}
	s.inFlight.onLink = true
	return s.inFlight.encoded
}

// opened takes up the session that a new link has opened.
func (s *session) opened(id uint64) {
	if id != s.id {
		s.end(errors.New("the session ended before the shard's answer arrived"))
		s.id = id
	}
}

// answer hands out the outcomes of the write in flight. After a refusal, a new link is needed.
func (s *session) answer(answer *pb.Answer) *refusal {
	w := s.inFlight
	if w == nil || answer.Sequence != w.encoded.Sequence {
		return nil
	}
	if answer.Refused != nil {
		refused := refusalFromProto(answer.Refused)
		// A shard that was restored from a backup finds the number out of turn.
		if refused.reason == pb.Refusal_INVALID_ARGUMENT {
			refused.reason = pb.Refusal_SESSION_ENDED
		}
		s.end(refused)
		return refused
	}
	if len(answer.Outcomes) != len(w.commands) {
		return errUnreadable
	}
	s.inFlight, s.answered = nil, answer.Sequence
	s.crowd = crowd{size: s.queued(), roundTrip: time.Since(w.packedAt)}
	for i, command := range w.commands {
		s.crowd.size += len(command.requests)
		if answer.Outcomes[i].GetRefused().GetReason() == pb.Refusal_BUSY {
			s.pausedUntil = time.Now().Add(minBackoff)
		}
		s.requeue(command.conclude(answer.Outcomes[i], w.packedAt))
	}
	return nil
}

// linkEnded notes what the end of a link says about the write that it carried.
func (s *session) linkEnded(refused *refusal) {
	w := s.inFlight
	if w == nil {
		return
	}
	w.mayBeApplied = w.mayBeApplied || w.onLink && refused.Unwrap() != ErrUnavailable
	w.onLink = false
	if !w.mayBeApplied {
		s.end(refused)
	}
}

// end gives the session up, so that no number is ever used for two different writes.
func (s *session) end(cause error) {
	w := s.inFlight
	s.id, s.answered, s.inFlight = 0, 0, nil
	if w == nil {
		return
	}
	unknown := fmt.Errorf("%w: the request was sent and never answered: %v", ErrOutcomeUnknown, cause)
	for _, command := range w.commands {
		if w.mayBeApplied {
			command.finish(unknown)
		} else {
			s.requeue(command.requests)
		}
	}
}

// fail ends the session and every request in it.
func (s *session) fail(err error) {
	s.end(err)
	for _, queue := range []*list.List{&s.settlements, &s.parts} {
		for r := first(queue); r != nil; r = first(queue) {
			s.dequeue(r)
			r.finish(err)
		}
	}
}
