package tenure

import (
	"context"

	"google.golang.org/grpc"

	"tenure/internal/pb"
)

// A Ledger counts a group's records by state. Published is the sum of the others.
type Ledger struct {
	Published, Ready, Delayed, Inflight, Completed, Dead, Discarded uint64
}

// Ledger returns a group's ledger, summed over the shards of its stream.
func (c *Client) Ledger(ctx context.Context, stream, group string) (Ledger, error) {
	if err := checkName("group", group); err != nil {
		return Ledger{}, err
	}
	var sum Ledger
	err := c.call(ctx, 0, func(ctx context.Context) error {
		route, err := c.routes.resolve(ctx, &pb.ResolveRequest{Stream: stream, Group: group, Fresh: true})
		if err != nil {
			return err
		}
		for _, shard := range route.shards {
			ledger, err := ask(ctx, c.cluster.leader(int(shard)), 0, func(ctx context.Context, conn *grpc.ClientConn) (*pb.Ledger, error) {
				return pb.NewAdminClient(conn).GetLedger(ctx, &pb.LedgerRequest{Stream: stream, Group: group, Shard: &shard})
			})
			if err != nil {
				return err
			}
			sum.Published += ledger.Published
			sum.Ready += ledger.Ready
			sum.Delayed += ledger.Delayed
			sum.Inflight += ledger.Inflight
			sum.Completed += ledger.Completed
			sum.Dead += ledger.Dead
			sum.Discarded += ledger.Discarded
		}
		return nil
	})
	if err != nil {
		return Ledger{}, err
	}
	return sum, nil
}
