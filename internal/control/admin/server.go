// Package admin implements the Admin service, which every member offers. It validates requests,
// forwards them to the controller where one is needed, and converts the answers into the API's
// messages. The controller decides what is safe to do.
package admin

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/agent"
	"github.com/heatsink-kv/heatsink/internal/control/backup"
	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/recovery"
	"github.com/heatsink-kv/heatsink/internal/control/verify"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/data/watch"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/partition"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// electionTimeout is how long a call waits for there to be a controller.
	electionTimeout = 8 * time.Second
	retryInterval   = 50 * time.Millisecond
)

// Config describes the node that the service runs on.
type Config struct {
	Cluster   keyspace.ClusterID
	Node      keyspace.NodeID
	Agent     *agent.Agent
	Host      *partition.Host
	Router    *route.Router
	Transport *transport.Transport
	Verifier  *verify.Verifier
	Checker   *verify.Checker
	Recovery  *recovery.Coordinator
	// FlushScripts removes a tenant's Lua scripts from all nodes.
	FlushScripts func(context.Context, keyspace.Tenant) error
	// SlowCalls returns this node's slowest calls.
	SlowCalls func(window time.Duration, limit int, redactKeys bool) []*pb.SlowCall
	// Watchers describes the watches of a key on all nodes.
	Watchers func(context.Context, keyspace.Address) watch.Watchers
}

// Server implements pb.AdminServer. Its only methods are that service's calls.
type Server struct {
	pb.UnimplementedAdminServer
	config    Config
	forwarder forwarder
	records   metastore.Records
	events    eventReader
	backups   *backup.Service
}

// New returns the service of a member.
func New(config Config) *Server {
	s := &Server{config: config, forwarder: forwarder{config.Cluster, config.Agent, config.Transport}, records: metastore.New(config.Router)}
	s.events = eventReader{s.records, config.Agent}
	s.backups = backup.New(backup.Config{
		Cluster: config.Cluster, Node: config.Node, Host: config.Host, Router: config.Router, Peers: config.Transport, Records: backedUpRecords{s},
	})
	return s
}

// Init refuses, because a member already has a cluster.
func (s *Server) Init(context.Context, *pb.InitRequest) (*pb.InitResponse, error) {
	return nil, status.Errorf(codes.AlreadyExists, "this node already belongs to cluster %s; there is nothing to do", s.config.Cluster)
}
