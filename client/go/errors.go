package tenure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"tenure/internal/pb"
)

// The kinds of failure, for [errors.Is]. A call that is cut short by its context matches
// ErrUnavailable or ErrOutcomeUnknown, and also the context's error.
var (
	// ErrUnavailable means that no leader took the call in time. Nothing was changed.
	ErrUnavailable = errors.New("tenure: unavailable")
	// ErrOutcomeUnknown means that a write was sent and never answered. It may take effect.
	ErrOutcomeUnknown = errors.New("tenure: outcome unknown")
	// ErrLeaseLost matches a [LeaseLostError].
	ErrLeaseLost = errors.New("tenure: lease lost")
	// ErrNotFound means that there is no such stream or group, or retention has passed an offset.
	ErrNotFound = errors.New("tenure: not found")
	// ErrConflict means that a setting differs from the one that was declared.
	ErrConflict = errors.New("tenure: conflict")
	// ErrInvalidArgument means that a value is malformed or out of range.
	ErrInvalidArgument = errors.New("tenure: invalid argument")
	// ErrTooLarge means that a size or a count is past its limit.
	ErrTooLarge = errors.New("tenure: too large")
	// ErrStreamFull means that unfinished work fills the stream, or a disk is nearly full.
	ErrStreamFull = errors.New("tenure: stream full")
	// ErrNoDurableStorage means that the node runs in memory, and so has no groups.
	ErrNoDurableStorage = errors.New("tenure: no durable storage")
	// ErrPermissionDenied means that the token is missing, is unknown or lacks the right.
	ErrPermissionDenied = errors.New("tenure: permission denied")
	// ErrUnsupported means that the cluster or this client is too old for the call.
	ErrUnsupported = errors.New("tenure: unsupported")
	// ErrClosed means that the client, consumer or subscription has been closed.
	ErrClosed = errors.New("tenure: closed")
)

// A State is where a record stands in a group.
type State string

// The states of a record.
const (
	StateReady    State = "ready"
	StateDelayed  State = "delayed"
	StateInflight State = "inflight" // Leased again, to this consumer or another.
	StateDead     State = "dead"
	StateAcked    State = "acked" // Completed or discarded.
)

var states = map[pb.State]State{
	pb.State_READY:    StateReady,
	pb.State_DELAYED:  StateDelayed,
	pb.State_INFLIGHT: StateInflight,
	pb.State_DEAD:     StateDead,
	pb.State_ACKED:    StateAcked,
}

// A LeaseLostError reports that a message had been settled already, or that its lease had expired.
// Nothing was changed.
type LeaseLostError struct {
	State State // Where the record is now. Empty if its group is gone.
}

func (e *LeaseLostError) Error() string {
	return fmt.Sprintf("%v: the record is %s", ErrLeaseLost, cmp.Or(e.State, "in no group"))
}

// Unwrap returns [ErrLeaseLost].
func (e *LeaseLostError) Unwrap() error { return ErrLeaseLost }

// A refusal is a node's reason for not carrying out a request.
type refusal struct {
	reason  pb.Refusal_Reason
	message string
	leader  string // With NOT_LEADER, the address to try next.
}

func (r *refusal) Error() string { return fmt.Sprintf("%v: %s", r.Unwrap(), r.message) }

func (r *refusal) Unwrap() error {
	switch r.reason {
	case pb.Refusal_NOT_LEADER, pb.Refusal_NO_LEADER, pb.Refusal_BUSY, pb.Refusal_SESSION_ENDED:
		return ErrUnavailable
	case pb.Refusal_OUTCOME_UNKNOWN:
		return ErrOutcomeUnknown
	case pb.Refusal_INVALID_ARGUMENT, pb.Refusal_WRONG_SHARD:
		return ErrInvalidArgument
	case pb.Refusal_TOO_LARGE:
		return ErrTooLarge
	case pb.Refusal_NOT_FOUND, pb.Refusal_TRIMMED:
		return ErrNotFound
	case pb.Refusal_CONFLICT:
		return ErrConflict
	case pb.Refusal_STREAM_FULL, pb.Refusal_DISK_FULL:
		return ErrStreamFull
	case pb.Refusal_NO_DURABLE_STORAGE:
		return ErrNoDurableStorage
	case pb.Refusal_UNAUTHENTICATED, pb.Refusal_PERMISSION_DENIED:
		return ErrPermissionDenied
	}
	return ErrUnsupported
}

func (r *refusal) isTemporary() bool {
	kind := r.Unwrap()
	return kind == ErrUnavailable || kind == ErrOutcomeUnknown
}

func refusalFromProto(refused *pb.Refusal) *refusal {
	return &refusal{reason: refused.Reason, message: refused.Message}
}

// refusalFromStatus reads the error of a gRPC call.
func refusalFromStatus(err error) *refusal {
	st := status.Convert(err)
	for _, detail := range st.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.Domain == "tenure" {
			reason := pb.Refusal_Reason(pb.Refusal_Reason_value[info.Reason])
			return &refusal{reason: reason, message: st.Message(), leader: info.Metadata["address"]}
		}
	}
	// The status comes from gRPC itself, or from a proxy.
	switch st.Code() {
	case codes.Unauthenticated, codes.PermissionDenied:
		return &refusal{reason: pb.Refusal_PERMISSION_DENIED, message: st.Message()}
	case codes.Unimplemented:
		return &refusal{reason: pb.Refusal_UNSUPPORTED, message: st.Message()}
	}
	return unanswered(st.Message())
}

// unanswered stands for the refusal of a node that broke off or fell silent.
func unanswered(message string) *refusal {
	return &refusal{reason: pb.Refusal_OUTCOME_UNKNOWN, message: message}
}

// cutShort is the error of a call whose context has ended. The diagnosis may be empty.
func cutShort(ctx context.Context, kind error, diagnosis string) error {
	if diagnosis == "" {
		return fmt.Errorf("%w: %w", kind, ctx.Err())
	}
	return fmt.Errorf("%w: %w (%s)", kind, ctx.Err(), diagnosis)
}

// failureOfAll is the error of a call whose items ended so. Those that succeeded are nil.
func failureOfAll(errs []error) error {
	if i := slices.IndexFunc(errs, func(err error) bool { return errors.Is(err, ErrOutcomeUnknown) }); i >= 0 {
		return errs[i]
	}
	first := cmp.Or(errs...)
	if errors.Is(first, ErrUnavailable) && slices.Contains(errs, nil) {
		return partlyDone{first}
	}
	return first
}

// partlyDone stands in for an ErrUnavailable, which would promise that nothing was changed.
type partlyDone struct{ cause error }

func (e partlyDone) Error() string {
	return fmt.Sprintf("%v: only some succeeded (%v)", ErrOutcomeUnknown, e.cause)
}

// Is still matches the context's error.
func (e partlyDone) Is(target error) bool {
	return target == ErrOutcomeUnknown || target != ErrUnavailable && errors.Is(e.cause, target)
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalidArgument, fmt.Sprintf(format, args...))
}
