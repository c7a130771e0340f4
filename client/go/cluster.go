package tenure

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"tenure/internal/pb"
)

const (
	catalogID    = -1
	refreshEvery = 5 * time.Second
	targetPrefix = "passthrough:///"
)

var errForeign = grpcstatus.Error(codes.Unavailable, "it belongs to another cluster")

// A cluster holds what the searches for leaders share.
type cluster struct {
	lifetime    context.Context
	seeds       []string
	dialOptions []grpc.DialOption
	logger      *slog.Logger

	mu        sync.Mutex         // Also guards the leaders. It may be taken while Client.mu is held.
	addresses []string           // The seeds that are not retired, then those listed.
	listed    []string           // Those of the latest status and of the newest.
	retired   []string           // The seeds that were listed, and are no longer.
	newest    *pb.StatusResponse // The one with the highest placement version. Nil before the first.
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
		c.leaders[shard] = &leader{cluster: c, name: name, turn: make(chan struct{}, 1), next: c.addresses[0]}
	}
	return c.leaders[shard]
}

// askStatus asks the node at the end of a connection, and learns from it where the others are.
func (c *cluster) askStatus(ctx context.Context, conn *grpc.ClientConn) (*pb.StatusResponse, error) {
	status, err := pb.NewAdminClient(conn).Status(ctx, &pb.StatusRequest{})
	address := strings.TrimPrefix(conn.Target(), targetPrefix)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		if slices.Contains(c.retired, address) && !refusalFromStatus(err).isTemporary() {
			return nil, errForeign
		}
		return nil, err
	}
	if c.isForeign(address, status) {
		return nil, errForeign
	}
	c.learnAddresses(status)
	return status, nil
}

// isForeign is called with mu held. The client moves to a new cluster only at a seed that is not
// retired, since the address of a node that was removed may go to another cluster.
func (c *cluster) isForeign(address string, status *pb.StatusResponse) bool {
	isLiveSeed := slices.Contains(c.seeds, address) && !slices.Contains(c.retired, address)
	return c.newest != nil && status.ClusterId != c.newest.ClusterId && !isLiveSeed
}

// learnAddresses is called with mu held. An older status than the newest takes no address away,
// since its sender may lag. Nor is it ignored, since the cluster may have been restored.
func (c *cluster) learnAddresses(status *pb.StatusResponse) {
	lags := status.ClusterId == c.newest.GetClusterId() && status.PlacementVersion < c.newest.GetPlacementVersion()
	if status.ClusterId != "" && !lags {
		c.newest = status
	}
	var listed []string
	for _, node := range slices.Concat(status.Nodes, c.newest.GetNodes()) {
		listed = appendMissing(listed, node.Addresses...)
	}
	if len(listed) == 0 {
		return
	}
	var kept, retired []string
	for _, seed := range c.seeds {
		wasListed := slices.Contains(c.listed, seed) || slices.Contains(c.retired, seed)
		if wasListed && !slices.Contains(listed, seed) {
			retired = append(retired, seed)
		} else {
			kept = append(kept, seed)
		}
	}
	c.addresses, c.listed, c.retired = appendMissing(kept, listed...), listed, retired
}

func appendMissing(list []string, items ...string) []string {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// refreshAddresses runs until the client is closed. Without it, a client that was idle while every
// node was replaced would know of no node that is left.
func (c *cluster) refreshAddresses() {
	for {
		select {
		case <-time.After(refreshEvery):
		case <-c.lifetime.Done():
			return
		}
		c.mu.Lock()
		hasConnected := c.newest != nil
		c.mu.Unlock()
		if hasConnected {
			ctx, cancel := context.WithTimeout(c.lifetime, refreshEvery)
			ask(ctx, c.leader(catalogID), 0, c.askForAddresses) // If it fails, the next may not.
			cancel()
		}
	}
}

func (c *cluster) askForAddresses(ctx context.Context, conn *grpc.ClientConn) (*pb.StatusResponse, error) {
	status, err := c.askStatus(ctx, conn)
	if err == nil && status.Catalog.GetLeader() == "" { // It may be cut off from the changes, so another is asked.
		return nil, grpcstatus.Error(codes.Unavailable, "the node knows of no leader")
	}
	return status, err
}

// disconnect is called once nothing uses the cluster any more.
func (c *cluster) disconnect() {
	for _, leader := range c.leaders {
		if leader.current != nil {
			leader.current.Close()
		}
	}
}
