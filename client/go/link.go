package tenure

// A link is the Broker.Link stream to one shard's leader. It carries the client's session and its
// consumers' attachments, and is made again whenever it breaks, for as long as either has work.
//
// A stream that has been idle for a minute is ended. Otherwise its node could vanish unnoticed, and
// the shard forget the session. The next write would then be sent, and its outcome never be known.
//
// Three goroutines serve a stream, so that none waits for another's I/O. One receives, one sends,
// and one watches for silence: it has a quiet node pinged, and leaves one that does not answer.

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"

	"tenure/internal/pb"
)

const (
	watchEvery = 500 * time.Millisecond
	pingAfter  = time.Second
	maxIdle    = time.Minute
)

type link struct {
	client *Client
	shard  uint32
	leader *leader
	wakeUp chan struct{}

	session     session
	attachments map[string]*attachment // By consumer id.
	isOpen      bool
	mustPing    bool
	silence     time.Duration // Counted in ticks, so a pause of this process is not the node's.
	idle        time.Duration
	stalls      int
}

func newLink(client *Client, shard uint32) *link {
	return &link{
		client:      client,
		shard:       shard,
		leader:      client.cluster.leader(int(shard)),
		wakeUp:      make(chan struct{}, 1),
		attachments: map[string]*attachment{},
	}
}

func (l *link) hasWork() bool { return l.session.hasWork() || len(l.attachments) > 0 }

func (l *link) isIdle() bool { return l.isOpen && !l.hasWork() }

// wake says that there may be something to send.
func (l *link) wake() {
	select {
	case l.wakeUp <- struct{}{}:
	default:
	}
}

func (l *link) submit(r *request) {
	if l.client.lifetime.Err() != nil {
		r.report(ErrClosed)
		return
	}
	if r.message != nil {
		r.message.settling++
	}
	l.session.enqueue(r)
	if l.session.inFlight == nil {
		l.wake()
	}
}

func (l *link) run() {
	ctx := l.client.lifetime
	for l.awaitWork(ctx) {
		conn, refused := l.leader.connect(ctx)
		if refused == nil {
			refused = l.serve(ctx, conn)
		}
		l.client.mu.Lock()
		wasIdle := l.isIdle()
		l.ended(refused)
		l.client.mu.Unlock()
		if conn != nil && refused.isTemporary() && !wasIdle && ctx.Err() == nil {
			l.leader.failed(conn, refused)
		}
	}
	l.client.mu.Lock()
	defer l.client.mu.Unlock()
	l.fail(ErrClosed)
}

// awaitWork returns false once the client is closed.
func (l *link) awaitWork(ctx context.Context) bool {
	for ctx.Err() == nil {
		l.client.mu.Lock()
		hasWork := l.hasWork()
		l.client.mu.Unlock()
		if hasWork {
			return true
		}
		select {
		case <-l.wakeUp:
		case <-ctx.Done():
		}
	}
	return false
}

// ended is called after each stream, and after each try at connecting that fails.
func (l *link) ended(refused *refusal) {
	l.isOpen, l.mustPing, l.silence, l.idle = false, false, 0, 0
	l.session.linkEnded(refused)
	for _, a := range l.attachments {
		a.linkEnded()
	}
	if !refused.isTemporary() {
		l.fail(refused)
	}
	l.client.progress.broadcast()
}

func (l *link) fail(err error) {
	for _, a := range l.attachments {
		a.end(err)
	}
	l.session.fail(err)
}

// serve runs one stream, and returns why it ended.
func (l *link) serve(ctx context.Context, conn *grpc.ClientConn) *refusal {
	l.client.mu.Lock()
	open := &pb.ClientFrame{Open: &pb.Open{Shard: l.shard, Session: l.session.id}}
	l.client.mu.Unlock()

	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	spawn(&goroutines, func() { cancel(l.watch(ctx)) })
	stream, err := pb.NewBrokerClient(conn).Link(ctx)
	if err == nil {
		spawn(&goroutines, func() { l.send(ctx, stream, open) })
	}
	for err == nil {
		var frame *pb.ServerFrame
		if frame, err = stream.Recv(); err == nil {
			if refused := l.receive(frame); refused != nil {
				return refused
			}
		}
	}
	if cause := context.Cause(ctx); cause != nil {
		return unanswered(cause.Error())
	}
	return refusalFromStatus(err)
}

// watch returns when the stream has ended, or has been silent or idle for too long.
func (l *link) watch(ctx context.Context) error {
	ticker := time.NewTicker(watchEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			if err := l.tick(); err != nil {
				return err
			}
		case <-ctx.Done():
			return nil
		}
	}
}

func (l *link) tick() error {
	l.client.mu.Lock()
	defer l.client.mu.Unlock()
	if l.isIdle() {
		l.silence = 0
		if l.idle += watchEvery; l.idle > maxIdle {
			return errors.New("the link was idle")
		}
		return nil
	}
	l.silence += watchEvery
	if l.silence > patience(l.stalls) {
		l.stalls++
		return fmt.Errorf("the node was silent for %v", l.silence)
	}
	if l.silence == pingAfter {
		l.mustPing = true
		l.wake()
	}
	return nil
}

// send stops at an error, whose cause Recv then reports.
func (l *link) send(ctx context.Context, stream pb.Broker_LinkClient, frame *pb.ClientFrame) {
	for frame == nil || stream.Send(frame) == nil {
		select {
		case <-l.wakeUp:
			l.gather()
			frame = l.nextFrame()
		case <-ctx.Done():
			return
		}
	}
}

// nextFrame returns nil if there is nothing to send.
func (l *link) nextFrame() *pb.ClientFrame {
	l.client.mu.Lock()
	defer l.client.mu.Unlock()
	if !l.isOpen {
		return nil
	}
	frame := &pb.ClientFrame{Ping: l.mustPing}
	l.mustPing = false
	if write := l.session.nextWrite(); write != nil {
		frame.Writes = []*pb.Write{write}
	} else if l.session.inFlight == nil && l.session.hasWork() {
		time.AfterFunc(time.Until(l.session.pausedUntil), l.wake)
	}
	// After the write, so that the credit which its settlements free goes in the same frame.
	for _, a := range l.attachments {
		a.consumer.shareCredit()
		if demand := a.nextDemand(); demand != nil {
			frame.Demands = append(frame.Demands, demand)
		}
	}
	if !frame.Ping && frame.Writes == nil && frame.Demands == nil {
		return nil
	}
	return frame
}

// receive returns a refusal if the stream cannot go on.
func (l *link) receive(frame *pb.ServerFrame) (refused *refusal) {
	deliveries := make([][]*Message, len(frame.Deliveries))
	for i, delivery := range frame.Deliveries {
		if deliveries[i], refused = decodeDelivery(l.shard, delivery); refused != nil {
			return refused
		}
	}
	l.client.mu.Lock()
	defer l.client.mu.Unlock()
	l.silence, l.idle = 0, 0
	if frame.Opened != nil {
		l.isOpen = true
		l.session.opened(frame.Opened.Session)
	}
	for _, answer := range frame.Answers {
		if refused := l.session.answer(answer); refused != nil {
			l.isOpen = false // The next session's first write must not go out on this stream.
			return refused
		}
	}
	for i, delivery := range frame.Deliveries {
		if a := l.attachments[delivery.Consumer]; a != nil {
			a.deliver(delivery, deliveries[i])
		}
	}
	for _, notice := range frame.Notices {
		if a := l.attachments[notice.Consumer]; a != nil {
			if refused := a.notice(notice); refused != nil {
				return refused
			}
		}
	}
	if len(frame.Answers)+len(frame.Notices) > 0 {
		l.stalls = 0
		l.leader.succeeded()
	}
	l.wake()
	l.client.progress.broadcast()
	return nil
}
