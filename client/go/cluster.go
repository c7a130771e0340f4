package tenure

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"tenure/internal/pb"
)

const catalogID = -1

// A cluster holds what the searches for leaders share.
type cluster struct {
	lifetime    context.Context
	seeds       []string
	dialOptions []grpc.DialOption
	logger      *slog.Logger

	mu        sync.Mutex // Also guards the leaders. It may be taken while Client.mu is held.
	addresses []string   // The seeds, then those of the latest status.
	leaders   map[int]*leader
	warnedAt  time.Time
}

func newCluster(lifetime context.Context, seeds []string, dialOptions []grpc.DialOption, logger *slog.Logger) *cluster {
	return &cluster{
		lifetime:    lifetime,
		seeds:       seeds,
		dialOptions: dialOptions,
		logger:      logger,
		addresses:   seeds,
		leaders:     map[int]*leader{},
	}
}

func (c *cluster) leader(shard int) *leader {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leaders[shard] == nil {
		name := fmt.Sprintf("shard %d", shard)
		if shard == catalogID {
			name = "the catalog"
		}
		c.leaders[shard] = &leader{cluster: c, name: name, turn: make(chan struct{}, 1), next: c.seeds[0]}
	}
	return c.leaders[shard]
}

func (c *cluster) learnAddresses(status *pb.StatusResponse) {
	c.addresses = slices.Clone(c.seeds)
	for _, node := range status.Nodes {
		for _, address := range node.Addresses {
			if !slices.Contains(c.addresses, address) {
				c.addresses = append(c.addresses, address)
			}
		}
	}
}

// disconnect is called once nothing uses the cluster any more.
func (c *cluster) disconnect() {
	for _, leader := range c.leaders {
		if leader.current != nil {
			leader.current.Close()
		}
	}
}
