package main

// The benchmark's load. Each payload is a number in eight bytes, and then the filler.

import (
	"bytes"
	"context"
	"encoding/binary"
	"sync"
	"sync/atomic"
	"time"

	"tenure"
)

const numberBytes = 8

// A group runs goroutines, and keeps their first error.
type group struct {
	running sync.WaitGroup
	failed  sync.Once
	err     error
}

func (g *group) start(run func() error) {
	g.running.Add(1)
	go func() {
		defer g.running.Done()
		if err := run(); err != nil {
			g.failed.Do(func() { g.err = err })
		}
	}()
}

func (g *group) wait() error {
	g.running.Wait()
	return g.err
}

func flood(client *tenure.Client, c *call) (uint64, error) {
	ctx, end := context.Background(), time.Now().Add(c.Duration.duration())
	var published atomic.Uint64
	var senders group
	for range c.Senders {
		records := make([]tenure.Outgoing, c.Batch)
		for i := range records {
			records[i].Payload = append(make([]byte, numberBytes), c.Filler...)
		}
		senders.start(func() (err error) {
			for err == nil && time.Now().Before(end) {
				for _, record := range records {
					binary.LittleEndian.PutUint64(record.Payload, published.Add(1)-1)
				}
				if c.Batch == 1 {
					_, err = client.Publish(ctx, c.Stream, records[0])
				} else {
					_, err = client.PublishMany(ctx, c.Stream, records)
				}
			}
			return err
		})
	}
	err := senders.wait()
	return published.Load(), err
}

func drain(client *tenure.Client, consumer *tenure.Consumer, c *call) (object, error) {
	var completions group
	complete := func(m *tenure.Message) { completions.start(m.Complete) }
	atHand := make(chan *tenure.Message, c.Batch)
	if c.Batch > 1 {
		complete = func(m *tenure.Message) { atHand <- m }
		completions.start(func() error {
			for m := range atHand {
				batch := []*tenure.Message{m}
				for len(batch) < c.Batch && len(atHand) > 0 {
					batch = append(batch, <-atHand)
				}
				completions.start(func() error {
					_, err := client.CompleteMany(context.Background(), batch)
					return err
				})
			}
			return nil
		})
	}
	seen := map[uint64]uint64{} // A bitmap, in words of 64.
	distinct, damaged := 0, 0
	for m, err := range consumer.Messages(context.Background()) {
		if err != nil {
			return nil, err
		}
		if len(m.Payload) < numberBytes || !bytes.Equal(m.Payload[numberBytes:], c.Filler) {
			damaged++
		} else if n := binary.LittleEndian.Uint64(m.Payload); seen[n/64]&(1<<(n%64)) == 0 {
			seen[n/64] |= 1 << (n % 64)
			distinct++
		}
		complete(m)
	}
	close(atHand)
	return object{"distinct": distinct, "damaged": damaged}, completions.wait()
}
