// Command conformance is the Go client's driver for the conformance suite. It reads calls from
// standard input and answers them on standard output, as docs/internals/conformance.md describes.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"sync"
	"sync/atomic"

	"tenure"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: conformance TIMEOUT_MS")
	}
	timeout, err := strconv.ParseFloat(os.Args[1], 64)
	if err != nil {
		log.Fatal(err)
	}
	client, err := tenure.New(tenure.WithTimeout(millis(timeout).duration()))
	if err != nil {
		log.Fatal(err)
	}
	d := &driver{client: client, output: json.NewEncoder(os.Stdout)}
	for input := json.NewDecoder(os.Stdin); ; {
		var c call
		if err := input.Decode(&c); err == io.EOF {
			break
		} else if err != nil {
			log.Fatal(err)
		}
		d.start(&c)
	}
	if err := client.Close(); err != nil {
		log.Print(err)
	}
	d.running.Wait()
}

type driver struct {
	client   *tenure.Client
	running  sync.WaitGroup
	cancels  table[context.CancelFunc]
	sources  table[io.Closer]
	messages table[*tenure.Message]

	outputLock sync.Mutex
	output     *json.Encoder
}

func (d *driver) start(c *call) {
	ctx, cancel := context.WithCancel(context.Background())
	d.cancels.put(c.Call, cancel)
	d.running.Add(1)
	go func() {
		defer d.running.Done()
		defer d.cancels.remove(c.Call)
		defer cancel()
		answer := object{"call": c.Call}
		if result, err := d.perform(ctx, c); err != nil {
			answer["error"] = encodeError(err)
		} else {
			answer["ok"] = result
		}
		d.outputLock.Lock()
		defer d.outputLock.Unlock()
		if err := d.output.Encode(answer); err != nil {
			log.Fatal(err)
		}
	}()
}

var errUnknownOp = errors.New("unknown op")

func (d *driver) perform(ctx context.Context, c *call) (any, error) {
	if c.Timeout != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.Wait.duration()+c.Timeout.duration())
		defer cancel()
	}
	switch c.Op {
	case "publish":
		receipt, err := d.client.Publish(ctx, c.Stream, c.Record.outgoing())
		return encodeReceipt(receipt), err
	case "publish_many":
		receipts, err := d.client.PublishMany(ctx, c.Stream, each(c.Records, record.outgoing))
		return each(receipts, encodeReceipt), err
	case "poll":
		messages, err := d.client.Poll(ctx, c.Stream, c.Group, c.pollOptions()...)
		return each(messages, d.encodeMessage), err
	case "settle":
		return nil, settle(ctx, d.messages.get(c.Message), c)
	case "complete_many":
		return d.completeMany(ctx, c.Messages)
	case "consume":
		consumer, err := d.client.Consume(ctx, c.Stream, c.Group, c.consumeOptions()...)
		return d.sources.add(consumer), err
	case "subscribe":
		subscription, err := d.client.Subscribe(ctx, c.Stream, tenure.Start(c.Start))
		return d.sources.add(subscription), err
	case "next":
		return d.next(ctx, d.sources.get(c.Source))
	case "close":
		return nil, d.sources.get(c.Source).Close()
	case "ledger":
		ledger, err := d.client.Ledger(ctx, c.Stream, c.Group)
		return encodeLedger(ledger), err
	case "cancel":
		if cancel := d.cancels.get(c.Target); cancel != nil {
			cancel()
		}
		return nil, nil
	case "flood":
		return flood(d.client, c)
	case "drain":
		return drain(d.client, d.sources.get(c.Source).(*tenure.Consumer), c)
	}
	return nil, fmt.Errorf("%w %q", errUnknownOp, c.Op)
}

func settle(ctx context.Context, m *tenure.Message, c *call) error {
	switch c.Verb {
	case "complete":
		return m.CompleteContext(ctx)
	case "retry":
		return m.RetryContext(ctx, c.Reason)
	case "retry_after":
		return m.RetryAfterContext(ctx, c.Duration.duration(), c.Reason)
	case "fail":
		return m.FailContext(ctx, c.Reason)
	case "release":
		return m.ReleaseAfterContext(ctx, c.Duration.duration())
	case "extend":
		return m.ExtendContext(ctx, c.Duration.duration())
	}
	return fmt.Errorf("%w %q", errUnknownOp, c.Verb)
}

func (d *driver) completeMany(ctx context.Context, handles []int) ([]int, error) {
	handleOf := map[*tenure.Message]int{}
	for _, handle := range handles {
		handleOf[d.messages.get(handle)] = handle
	}
	lost, err := d.client.CompleteMany(ctx, each(handles, d.messages.get))
	return each(lost, func(m *tenure.Message) int { return handleOf[m] }), err
}

func (d *driver) next(ctx context.Context, source io.Closer) (any, error) {
	switch source := source.(type) {
	case *tenure.Consumer:
		for m, err := range source.Messages(ctx) {
			if err != nil {
				return nil, err
			}
			return d.encodeMessage(m), nil
		}
	case *tenure.Subscription:
		for record, err := range source.Records(ctx) {
			return encodeRecord(record), err
		}
	}
	return nil, nil
}

func (d *driver) encodeMessage(m *tenure.Message) object {
	encoded := encodeRecord(m.Record)
	encoded["attempts"], encoded["handle"] = m.Attempts, d.messages.add(m)
	return encoded
}

// A table holds what later calls name by number.
type table[T any] struct {
	last   atomic.Int64
	values sync.Map
}

func (t *table[T]) add(value T) int {
	number := int(t.last.Add(1))
	t.put(number, value)
	return number
}

func (t *table[T]) put(number int, value T) { t.values.Store(number, value) }
func (t *table[T]) remove(number int)       { t.values.Delete(number) }

func (t *table[T]) get(number int) T {
	stored, _ := t.values.Load(number)
	value, _ := stored.(T)
	return value
}
