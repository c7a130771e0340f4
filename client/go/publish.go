package tenure

import (
	"context"
	"fmt"
	"slices"
)

// A Receipt says where a record is stored.
type Receipt struct {
	Shard  uint32
	Offset uint64
	// Duplicate means that the record's ID was known. Offset is then that of the earlier record.
	Duplicate bool
}

// A PublishResult is the fate of one record: its receipt, unless Err is set.
type PublishResult struct {
	Receipt
	Err error
}

// A PublishError reports that some records of [Client.PublishMany] failed. Others may be stored.
type PublishError struct {
	Results []PublishResult // One for each record.
}

func (e *PublishError) Error() string {
	failed := 0
	for _, result := range e.Results {
		if result.Err != nil {
			failed++
		}
	}
	return fmt.Sprintf("%v (%d of %d records failed)", e.Unwrap(), failed, len(e.Results))
}

// Unwrap returns the failure that stands for the whole call: an unknown outcome if any record has
// one or only some were stored in time, and otherwise the first.
func (e *PublishError) Unwrap() error {
	errs := make([]error, len(e.Results))
	for i, result := range e.Results {
		errs[i] = result.Err
	}
	return failureOfAll(errs)
}

// Publish stores a record, creating the stream if need be. It returns once a majority of the
// shard's replicas has the record on disk. No failover stores it twice.
func (c *Client) Publish(ctx context.Context, stream string, record Outgoing) (Receipt, error) {
	results, err := c.publish(ctx, stream, []Outgoing{record})
	if err != nil {
		return Receipt{}, err
	}
	return results[0].Receipt, results[0].Err
}

// PublishMany stores any number of records, and returns their receipts in order. Those that go to
// one shard keep their order there. If any may have been stored, an error is a [*PublishError].
func (c *Client) PublishMany(ctx context.Context, stream string, records []Outgoing) ([]Receipt, error) {
	if len(records) == 0 {
		return []Receipt{}, nil
	}
	results, err := c.publish(ctx, stream, records)
	if err != nil {
		return nil, err
	}
	receipts := make([]Receipt, len(results))
	for i, result := range results {
		if result.Err != nil {
			return nil, &PublishError{results}
		}
		receipts[i] = result.Receipt
	}
	return receipts, nil
}

// A publication is one call's records, with their results.
type publication struct {
	records []Outgoing
	results []PublishResult
}

// A part is as many of a publication's records for one shard as fit a batch.
type part struct {
	*publication
	route   *route
	indexes []int
	size    int
	alone   bool // It shared a batch that was refused, perhaps for another's fault.
}

// publish returns an error only if it has sent nothing.
func (c *Client) publish(ctx context.Context, stream string, records []Outgoing) ([]PublishResult, error) {
	p := &publication{records, make([]PublishResult, len(records))}
	indexes := make([]int, len(records))
	for i := range records {
		if err := records[i].check(); err != nil {
			return nil, err
		}
		indexes[i] = i
	}
	return p.results, c.call(ctx, 0, func(ctx context.Context) error {
		route, err := c.routes.cached(ctx, target{stream: stream}, nil)
		if err != nil {
			return err
		}
		c.store(ctx, p, route, indexes)
		indexes = slices.DeleteFunc(indexes, func(i int) bool { return !isMisrouted(p.results[i].Err) })
		if len(indexes) == 0 {
			return nil
		}
		if route, err = c.routes.cached(ctx, route.target, route); err != nil {
			p.setError(indexes, err)
		} else {
			c.store(ctx, p, route, indexes)
		}
		return nil
	})
}

// store sends records in rounds of one part for each shard. A part is sent only when the one before
// it has been answered, so it cannot overtake one that has to be sent again.
func (c *Client) store(ctx context.Context, p *publication, route *route, indexes []int) {
	unsent := make([][]int, len(route.shards))
	anyShard := route.nextShard()
	for _, i := range indexes {
		shard := route.shardOf(&p.records[i], anyShard)
		unsent[shard] = append(unsent[shard], i)
	}
	for left := len(indexes); left > 0; {
		var round []*request
		for shard, indexes := range unsent {
			if len(indexes) > 0 {
				part := p.firstPart(route, indexes)
				round = append(round, &request{shard: route.shards[shard], part: part})
				unsent[shard] = indexes[len(part.indexes):]
				left -= len(part.indexes)
			}
		}
		c.await(ctx, round)
		for _, request := range round {
			p.setError(request.part.indexes, request.err)
		}
	}
}

func (p *publication) firstPart(route *route, indexes []int) *part {
	count, size := 0, 0
	for _, i := range indexes[:min(len(indexes), maxBatchRecords)] {
		grown := size + p.records[i].size()
		if count > 0 && grown > route.batchBytes {
			break
		}
		count, size = count+1, grown
	}
	return &part{publication: p, route: route, indexes: indexes[:count], size: size}
}

func (p *publication) setError(indexes []int, err error) {
	for _, i := range indexes {
		p.results[i].Err = err
	}
}
