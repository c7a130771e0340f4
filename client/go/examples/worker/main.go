// Command worker sends the emails of the stream "emails", and shows each way to settle a message.
// It takes the cluster's address, its token and its TLS settings from the environment.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"tenure"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := work(ctx); err != nil && ctx.Err() == nil {
		log.Fatal(err)
	}
}

func work(ctx context.Context) error {
	client, err := tenure.New()
	if err != nil {
		return err
	}
	defer client.Close()
	consumer, err := client.Consume(ctx, "emails", "senders")
	if err != nil {
		return err
	}
	defer consumer.Close()
	for msg, err := range consumer.Messages(ctx) {
		if err != nil {
			return err
		}
		// A message that could not be settled is delivered again, so the worker goes on.
		if err := handle(msg); err != nil {
			log.Printf("could not settle %s: %v", msg.Text(), err)
		}
	}
	return nil
}

func handle(msg *tenure.Message) error {
	switch address := msg.Text(); {
	case !strings.Contains(address, "@"):
		return msg.Fail("not an address")
	case strings.HasSuffix(address, "@busy.example") && msg.Attempts == 1:
		return msg.RetryAfter(time.Second)
	case strings.HasSuffix(address, "@flaky.example") && msg.Attempts == 1:
		return msg.Retry()
	default:
		fmt.Println("sent to", address)
		return msg.Complete()
	}
}
