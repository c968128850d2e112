// Package backup streams a cluster's data as of one moment, the backup point, and loads such a stream
// into another cluster. It runs on whichever node was called, and needs no controller to copy keys.
// The archive package has the file format and the caller's side.
//
// A backup holds keys, not partitions, so it fits a cluster of any size. It leaves out the keys'
// versions, the deduplication records, and all that the controller works out by itself.
package backup

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/purge"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// maxAtOnce bounds the backups and restores that one node runs.
const maxAtOnce = 4

// Config describes the node that a service runs on.
type Config struct {
	Cluster keyspace.ClusterID
	Node    keyspace.NodeID
	Host    *partition.Host
	Router  *route.Router
	Peers   route.Peers
	Records Records
}

// Records reads and restores those of the cluster's own records that a backup includes.
type Records interface {
	// State returns the cluster state, which must not be changed.
	State(context.Context) *peerpb.ClusterState
	// Record stores an event in the name of the caller.
	Record(context.Context, metastore.Event)
	// Protected returns the tenants whose keys must not be replaced, and Protect adds one.
	Protected(context.Context) purge.Protected
	Protect(context.Context, keyspace.Tenant) error
	// AnyWithKeys returns some tenant that has keys, or none if the cluster is empty.
	AnyWithKeys(context.Context) (keyspace.Tenant, error)
	// RestoreSetup adds a backup's settings and tokens to the cluster's own, and returns a note for each
	// that it left out.
	RestoreSetup(context.Context, *pb.BackupHeader) (restored *pb.RestoredSetup, notes []string, err error)
	// RequireKnown refuses a tenant whose name needs a protocol that is not active yet.
	RequireKnown(context.Context, keyspace.Tenant) error
	// RestoreSettings sets a tenant's limits and isolation, and returns a note for each that it could not
	// set.
	RestoreSettings(context.Context, *pb.BackupTenant) (notes []string, err error)
}

// Service takes and restores backups. It is safe for concurrent use, and its errors are gRPC statuses.
type Service struct {
	config Config
	slots  chan struct{}
}

// New returns a node's service.
func New(config Config) *Service {
	return &Service{config: config, slots: make(chan struct{}, maxAtOnce)}
}

// inSlot runs work, unless the node is already running as many backups and restores as it may.
func (s *Service) inSlot(work func() error) error {
	select {
	case s.slots <- struct{}{}:
		defer func() { <-s.slots }()
		return work()
	default:
		return status.Errorf(codes.ResourceExhausted, "this node is running %d backups and restores, which is the limit", maxAtOnce)
	}
}
