package tenure

// These cover what the conformance suite cannot see from outside.

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"tenure/internal/pb"
)

func TestAddressesAreCheckedAndGetTheDefaultPort(t *testing.T) {
	seeds, err := (&config{address: " a, b:1,[::1],"}).seeds()
	if want := []string{"a:7400", "b:1", "[::1]:7400"}; err != nil || !slices.Equal(seeds, want) {
		t.Errorf("got %v and %v, want %v", seeds, err, want)
	}
	for _, address := range []string{"", ",", "http://a:1", "a:0", "a:65536", "::1"} {
		if _, err := New(WithAddress(address)); !errors.Is(err, ErrInvalidArgument) {
			t.Errorf("%q: got %v", address, err)
		}
	}
}

func TestOnlyTheNewestStatusTakesAnAddressAway(t *testing.T) {
	c := &cluster{seeds: []string{"seed:1"}}
	for _, step := range []struct {
		clusterID    string
		version      uint64
		listed, want string
	}{
		{"ours", 1, "a:1", "seed:1 a:1"},
		{"ours", 5, "b:1", "seed:1 b:1"},
		{"ours", 1, "a:1", "seed:1 a:1 b:1"},
		{"", 0, "unformed:1", "seed:1 unformed:1 b:1"},
		{"ours", 5, "b:1", "seed:1 b:1"},
		{"restored", 0, "c:1", "seed:1 c:1"},
	} {
		nodes := []*pb.NodeStatus{{Addresses: []string{step.listed}}}
		c.learnAddresses(&pb.StatusResponse{ClusterId: step.clusterID, PlacementVersion: step.version, Nodes: nodes})
		if got := strings.Join(c.addresses, " "); got != step.want {
			t.Errorf("after %+v, got %s", step, got)
		}
	}
}

func TestARetiredSeedIsTriedOnlyInALongSearch(t *testing.T) {
	c := newCluster(context.Background(), []string{"a:1"}, nil, nil)
	for _, address := range []string{"a:1", "b:1", "b:1"} {
		c.learnAddresses(&pb.StatusResponse{ClusterId: "ours", Nodes: []*pb.NodeStatus{{Addresses: []string{address}}}})
	}
	for lasted, want := range map[time.Duration]string{0: "b:1", 2 * warnAfter: "a:1"} {
		l := c.leader(int(lasted))
		l.failingSince = time.Now().Add(-lasted)
		first := l.next
		if l.moveOn(""); first != "b:1" || l.next != want {
			t.Errorf("after %v, tried %s and then %s", lasted, first, l.next)
		}
	}
}

func TestOnlyALiveSeedLeadsToAnotherCluster(t *testing.T) {
	c := &cluster{seeds: []string{"retired:1", "balancer:1"}}
	for _, address := range []string{"retired:1", "listed:1"} {
		c.learnAddresses(&pb.StatusResponse{ClusterId: "ours", Nodes: []*pb.NodeStatus{{Addresses: []string{address}}}})
	}
	for address, want := range map[string]bool{"retired:1": true, "listed:1": true, "balancer:1": false} {
		if c.isForeign(address, &pb.StatusResponse{ClusterId: "theirs"}) != want {
			t.Errorf("another cluster at %s is foreign: want %v", address, want)
		}
		if c.isForeign(address, &pb.StatusResponse{ClusterId: "ours"}) {
			t.Errorf("our cluster at %s is taken for another", address)
		}
	}
}

func TestAConnectionIsLeftOnceItsNodeIsNoLongerListed(t *testing.T) {
	conn, err := grpc.NewClient(targetPrefix+"a:1", grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	c := newCluster(context.Background(), []string{"a:1"}, nil, nil)
	l := c.leader(0)
	l.current, l.wasListed = conn, true
	for _, address := range []string{"a:1", "b:1"} {
		c.learnAddresses(&pb.StatusResponse{ClusterId: "ours", Nodes: []*pb.NodeStatus{{Addresses: []string{address}}}})
		if l.leaveIfRemoved(); l.next != address || (l.current == conn) != (address == "a:1") {
			t.Errorf("with %s listed, the connection is %v and goes to %s", address, l.current, l.next)
		}
	}
}

func TestTheTokenIsNeverPrinted(t *testing.T) {
	client, err := New(WithToken("secret"))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	_, err = New(WithToken("secret\x00"))
	if text := fmt.Sprintf("%+v %#v %v", client, client, err); err == nil || strings.Contains(text, "secret") {
		t.Error(text)
	}
}

func TestTextThatIsNotUTF8IsRefusedOrMended(t *testing.T) {
	for _, record := range []Outgoing{{Key: "\xff"}, {ID: "\xff"}, {Headers: map[string]string{"a": "\xff"}}} {
		if err := record.check(); !errors.Is(err, ErrInvalidArgument) {
			t.Errorf("%+v: got %v", record, err)
		}
	}
	if reason := formatReason([]any{errors.New("a\xff")}); reason != "a?" {
		t.Errorf("got the reason %q", reason)
	}
}

func TestSettlementsShareRangesAndOneMessageKeepsItsOrder(t *testing.T) {
	var s session
	shared := &lease{consumer: &Consumer{}}
	twice := &Message{lease: shared, offset: 9}
	for _, offset := range []uint64{5, 3, 4, 7} {
		s.enqueue((&Message{lease: shared, offset: offset}).request(settlement{verb: pb.Verb_COMPLETE}))
	}
	s.enqueue(twice.request(settlement{verb: pb.Verb_RETRY}))
	s.enqueue(twice.request(settlement{verb: pb.Verb_COMPLETE}))

	for _, want := range []string{"COMPLETE[3 3 7 1]RETRY[9 1]", "COMPLETE[9 1]"} {
		got := ""
		for _, command := range s.pack().encoded.Commands {
			got += fmt.Sprintf("%v%v", command.GetSettle().Verb, command.GetSettle().Ranges)
		}
		if got != want {
			t.Errorf("got the write %s, want %s", got, want)
		}
	}
}

func TestALargeRecordGoesAloneAndIsNotStarvedBySettlements(t *testing.T) {
	var s session
	large := &publication{records: []Outgoing{{Payload: make([]byte, 2*maxBatchBytes)}}}
	s.enqueue(&request{part: large.firstPart(&route{}, []int{0})})
	for _, wantAppend := range []bool{false, true, false} {
		s.enqueue((&Message{lease: &lease{consumer: &Consumer{}}}).request(settlement{verb: pb.Verb_COMPLETE}))
		commands := s.pack().encoded.Commands
		hasAppend := slices.ContainsFunc(commands, func(c *pb.Command) bool { return c.GetAppend() != nil })
		if hasAppend != wantAppend || hasAppend && len(commands) > 1 {
			t.Fatalf("got %d commands; an append among them: %v", len(commands), hasAppend)
		}
	}
}

func TestACallToASilentNodeEndsWithItsContextAndLeavesNoGoroutine(t *testing.T) {
	before := runtime.NumGoroutine()
	client, err := New(WithAddress(silentNode(t)), WithTimeout(20*time.Millisecond))
	if err != nil {
		t.Fatal(err)
	}

	_, err = client.Publish(context.Background(), "emails", Text("hello"))
	if !errors.Is(err, ErrUnavailable) || !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	client.Close()
	if _, err := client.Publish(context.Background(), "emails", Text("hello")); err != ErrClosed {
		t.Errorf("after Close, got %v", err)
	}
	for deadline := time.Now().Add(5 * time.Second); runtime.NumGoroutine() > before; runtime.Gosched() {
		if time.Now().After(deadline) {
			t.Fatal("a goroutine has outlived Close")
		}
	}
}

// consumerOfSilentNode returns a consumer of one shard, whose node accepts connections and no more.
func consumerOfSilentNode(t *testing.T) *Consumer {
	client, err := New(WithAddress(silentNode(t)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		client.terminate(ErrClosed) // Close alone would wait for the node.
		client.Close()
	})
	consumer := &Consumer{client: client, prefetch: 1, maxHold: time.Hour}
	client.mu.Lock()
	defer client.mu.Unlock()
	if err := consumer.attach(&route{shards: []uint32{0}}); err != nil {
		t.Fatal(err)
	}
	return consumer
}

func silentNode(t *testing.T) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener.Addr().String()
}

func TestASettlementWhoseContextHadEndedStopsRenewalAndFreesItsSlot(t *testing.T) {
	consumer := consumerOfSilentNode(t)
	client, m := consumer.client, &Message{lease: &lease{length: time.Minute}}
	client.mu.Lock()
	consumer.hold([]*Message{m}, false)
	consumer.handOut()
	client.mu.Unlock()
	ended, cancel := context.WithCancel(context.Background())
	cancel()

	if err := m.RetryContext(ended); !errors.Is(err, ErrUnavailable) {
		t.Errorf("got %v", err)
	}

	client.mu.Lock()
	defer client.mu.Unlock()
	consumer.renewDue(time.Now().Add(2 * time.Minute))
	if queued := client.links[0].session.queued(); queued > 0 || consumer.slots > 0 {
		t.Errorf("%d settlements are queued, and %d slots taken", queued, consumer.slots)
	}
}

func TestAnIdleLinkEndsBeforeItsSessionCan(t *testing.T) {
	l := &link{client: &Client{}, isOpen: true}
	for idle := watchEvery; l.tick() == nil; idle += watchEvery {
		if idle > 5*time.Minute {
			t.Fatal("the link is still open")
		}
	}
	if l.mustPing || l.stalls > 0 {
		t.Error("an idle link was taken for a silent one")
	}
}

func TestCallsWithShortDeadlinesLeaveASilentNode(t *testing.T) {
	first := silentNode(t)
	client, err := New(WithAddress(first+","+silentNode(t)), WithTimeout(suspectAfter/10))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	for range 100 {
		client.Publish(context.Background(), "emails", Text("hello"))
		if client.routes.catalog.next != first {
			return
		}
	}
	t.Error("every call went to the first node")
}

func TestAConsumerThatIsDetachedUnaskedAttachesAgain(t *testing.T) {
	consumer := consumerOfSilentNode(t)
	consumer.client.mu.Lock()
	defer consumer.client.mu.Unlock()

	refused := consumer.attachments[0].notice(&pb.Notice{Detached: true})

	if refused == nil || !refused.isTemporary() || consumer.err != nil {
		t.Errorf("got %v, and the consumer's error is %v", refused, consumer.err)
	}
}

func TestABusyCommandHoldsUpOnlyItsOwnCaller(t *testing.T) {
	var s session
	shared := &route{batchBytes: maxBatchBytes}
	for _, record := range []Outgoing{{ID: "a", Unique: true}, {}} {
		s.enqueue(&request{part: (&publication{records: []Outgoing{record}}).firstPart(shared, []int{0})})
	}
	busy := &pb.Outcome{Kind: &pb.Outcome_Refused{Refused: &pb.Refusal{Reason: pb.Refusal_BUSY}}}

	s.answer(&pb.Answer{Sequence: s.nextWrite().Sequence, Outcomes: []*pb.Outcome{busy}})

	if commands := s.pack().commands; len(commands) != 2 {
		t.Errorf("the two records were sent again in %d commands", len(commands))
	}
}
