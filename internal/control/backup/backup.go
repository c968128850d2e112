// Package backup streams a cluster's data as of one moment, and loads such a stream into
// another cluster. It runs on whichever node was called, and needs no controller to copy
// keys. The file, and the caller's side, are in package archive.
//
// A backup holds keys, not partitions, so it fits a cluster of any size. It leaves out
// versions, remembered requests, tokens and all that the controller works out by itself.
package backup

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/partition"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// maxAtOnce bounds the backups and restores that one node runs.
const maxAtOnce = 4

// Config is the node that a service runs on.
type Config struct {
	Cluster keyspace.ClusterID
	Node    keyspace.NodeID
	Host    *partition.Host
	Router  *route.Router
	Peers   route.Peers
	Records Records
}

// Records is the cluster's own records, as far as a backup has them.
type Records interface {
	// Settings returns the cluster's settings, and the tenants that have any of their own.
	Settings(context.Context) (cluster map[string]string, tenants []*pb.BackupTenant)
	// RestoreSettings sets a tenant's limits and pin, and says which it could not.
	RestoreSettings(context.Context, *pb.BackupTenant) (notes []string, err error)
}

// Service is safe for concurrent use. Its errors are gRPC statuses.
type Service struct {
	config Config
	slots  chan struct{}
}

// New returns a node's service.
func New(config Config) *Service {
	return &Service{config: config, slots: make(chan struct{}, maxAtOnce)}
}

// inSlot runs work, unless too much is running.
func (s *Service) inSlot(work func() error) error {
	select {
	case s.slots <- struct{}{}:
		defer func() { <-s.slots }()
		return work()
	default:
		return status.Errorf(codes.ResourceExhausted, "this node is running %d backups and restores, which is the limit", maxAtOnce)
	}
}
