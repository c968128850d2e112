package route

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Local is a node's own replicas, which its router reaches without the network.
type Local interface {
	Routes() []keyspace.Route
	Change(context.Context, *peerpb.ChangeRequest) *peerpb.ChangeResponse
}

// Peers is a node's connections to the other members.
type Peers interface {
	Conn(keyspace.NodeID) (grpc.ClientConnInterface, error)
	Alive(keyspace.NodeID) bool
	Addresses() map[keyspace.NodeID]string
	// Forward sends an operation on the link that also carries raft, or reports false if it cannot.
	Forward(to keyspace.NodeID, op *peerpb.Op, done func(*pb.Result)) bool
}

// Config makes the router of a node.
type Config struct {
	Self  keyspace.NodeID
	Peers Peers
	Clock *clock.Clock
}

// New returns a node's router. Do must not be called before SetLocal.
func New(config Config) *Router {
	m := &members{Config: config}
	r := newRouter(m, config.Self)
	r.Forwarder = &Forwarder{life: r.life, members: m, locator: r.Locator, links: r.links}
	return r
}

// SetLocal connects a node's router to its replicas, and to the gateway that makes its attempts.
func (r *Router) SetLocal(local Local, attempt Attempt, hot *HotKeys) {
	r.members.local, r.hot = local, hot
	r.attempt = func(op *peerpb.Op, _ int, done func(*pb.Result)) { attempt(op, done) }
	close(r.life.wired)
}

// members is the network as a node sees it.
type members struct {
	Config
	local Local
}

var errDown = errors.New("it is down")

func (m *members) maps() (fetches []mapFetch) {
	for node := range m.Peers.Addresses() {
		fetches = append(fetches, func(ctx context.Context) (*pb.MapResponse, error) { return m.fetchMap(ctx, node) })
	}
	return fetches
}

func (m *members) alive(node keyspace.NodeID) bool { return m.Peers.Alive(node) }
func (m *members) now() time.Time                  { return m.Clock.Now() }
func (m *members) heard(time.Time)                 {}
func (m *members) close()                          {}

func (m *members) conn(node keyspace.NodeID) (grpc.ClientConnInterface, error) {
	if !m.alive(node) {
		return nil, errDown
	}
	return m.Peers.Conn(node)
}

func (m *members) open(ctx context.Context, node keyspace.NodeID) (opStream, error) {
	conn, err := m.conn(node)
	if err != nil {
		return nil, err
	}
	return peerpb.NewForwardingClient(conn).Stream(ctx)
}

func (m *members) fetchMap(ctx context.Context, node keyspace.NodeID) (*pb.MapResponse, error) {
	if node == m.Self {
		response := new(pb.MapResponse)
		for _, route := range m.local.Routes() {
			response.Routes = append(response.Routes, route.Proto())
		}
		return response, nil
	}
	conn, err := m.conn(node)
	if err != nil {
		return nil, err
	}
	return wholeMap(ctx, peerpb.NewForwardingClient(conn).Map)
}
