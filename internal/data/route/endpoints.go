package route

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// firstMapTimeout bounds a client's first call to each endpoint, which includes connecting.
const firstMapTimeout = rpc.ConnectTimeout

// endpoints is the network as a client sees it.
type endpoints struct {
	config  ClientConfig
	cluster keyspace.ClusterID // pinned by the first answer
	started time.Time
	// origin is the cluster's time at started, in Unix nanoseconds.
	origin atomic.Int64
	known  atomic.Pointer[[]keyspace.NodeID]
	// incarnation is the latest that a node has shown. It is stored under mu.
	incarnation atomic.Uint64

	mu        sync.Mutex
	addresses map[keyspace.NodeID]string
	// given has the nodes behind the configured endpoints. Those addresses are
	// preferred, since what a node advertises may be out of a client's reach.
	given  map[keyspace.NodeID]string
	conns  map[string]*grpc.ClientConn
	closed bool
}

// connect returns the map of the first endpoint to answer.
func (e *endpoints) connect(ctx context.Context) (*pb.MapResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, firstMapTimeout)
	defer cancel()
	type answer struct {
		address  string
		response *pb.MapResponse
		err      error
	}
	answers := make(chan answer, len(e.config.Endpoints))
	for _, address := range e.config.Endpoints {
		conn, err := e.dial(address)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", address, err)
		}
		go func() {
			response, err := e.fetchMap(ctx, address, pb.NewRoutingClient(conn))
			answers <- answer{address, response, err}
		}()
	}
	var failures []string
	code := pb.Code_CODE_UNREACHABLE
	for range e.config.Endpoints {
		a := <-answers
		if a.err == nil {
			e.cluster = keyspace.ClusterID(strings.Clone(a.response.ClusterId))
			e.learn(a.address, a.response)
			return a.response, nil
		}
		if status.Code(a.err) == codes.Unauthenticated {
			code = pb.Code_CODE_DENIED
		}
		failures = append(failures, a.address+": "+status.Convert(a.err).Message())
	}
	slices.Sort(failures)
	return nil, Err(operation.Refusal(code, strings.Join(failures, "; ")))
}

func (e *endpoints) learn(address string, response *pb.MapResponse) {
	e.heard(time.Unix(0, response.Time))
	e.mu.Lock()
	defer e.mu.Unlock()
	if slices.Contains(e.config.Endpoints, address) {
		maps.DeleteFunc(e.given, func(_ keyspace.NodeID, a string) bool { return a == address })
		e.given[keyspace.NodeID(response.Node)] = address
	}
	for _, node := range response.Nodes {
		e.addresses[keyspace.NodeID(node.Id)] = strings.Clone(node.Address)
	}
	// A node that lost its disk comes back at its address under a new id.
	maps.DeleteFunc(e.addresses, func(id keyspace.NodeID, a string) bool { return a == address && id != keyspace.NodeID(response.Node) })
	e.known.Store(new(slices.Sorted(maps.Keys(e.addresses))))
}

func (e *endpoints) dial(address string) (*grpc.ClientConn, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return nil, errors.New(closed.Message)
	}
	if e.conns[address] == nil {
		conn, err := grpc.NewClient(rpc.Target(address), slices.Concat(rpc.DialOptions(), e.config.DialOptions)...)
		if err != nil {
			return nil, err
		}
		e.conns[address] = conn
	}
	return e.conns[address], nil
}

func (e *endpoints) address(node keyspace.NodeID) string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return cmp.Or(e.given[node], e.addresses[node])
}

func (e *endpoints) routing(ctx context.Context, address string) (context.Context, pb.RoutingClient, error) {
	ctx, conn, err := e.call(ctx, address)
	return ctx, pb.NewRoutingClient(conn), err
}

// call returns the context and the connection for a call to a node.
func (e *endpoints) call(ctx context.Context, address string) (context.Context, *grpc.ClientConn, error) {
	if address == "" {
		return nil, nil, errors.New("its address is not known")
	}
	conn, err := e.dial(address)
	ctx = metadata.AppendToOutgoingContext(ctx, rpc.ClusterHeader, string(e.cluster))
	if seen := keyspace.Incarnation(e.incarnation.Load()); seen > 0 {
		ctx = metadata.AppendToOutgoingContext(ctx, rpc.IncarnationHeader, rpc.FormatIncarnation(seen))
	}
	if e.config.Name != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, rpc.ClientHeader, e.config.Name)
	}
	return ctx, conn, err
}

func (e *endpoints) open(ctx context.Context, node keyspace.NodeID) (opStream, error) {
	address := e.address(node)
	ctx, routing, err := e.routing(ctx, address)
	if err != nil {
		return nil, err
	}
	// A client sets only public fields, so its OpBatch is encoded exactly as a StreamRequest is.
	stream, err := routing.Stream(ctx)
	return &grpc.GenericClientStream[peerpb.OpBatch, pb.StreamResponse]{ClientStream: e.heeding(ctx, address, routing, stream)}, err
}

// maps asks the known nodes, and the endpoints behind which no node is known: the
// cluster may have moved on from all the others.
func (e *endpoints) maps() []mapFetch {
	addresses := slices.Clone(e.config.Endpoints)
	for _, node := range e.nodes() {
		addresses = append(addresses, e.address(node))
	}
	slices.Sort(addresses)
	var fetches []mapFetch
	for _, address := range slices.Compact(addresses) {
		fetches = append(fetches, func(ctx context.Context) (*pb.MapResponse, error) {
			ctx, routing, err := e.routing(ctx, address)
			if err != nil {
				return nil, err
			}
			response, err := e.fetchMap(ctx, address, routing)
			if err == nil {
				e.learn(address, response)
			}
			return response, err
		})
	}
	return fetches
}

func (e *endpoints) nodes() []keyspace.NodeID   { return *e.known.Load() }
func (e *endpoints) alive(keyspace.NodeID) bool { return true }

func (e *endpoints) now() time.Time {
	return time.Unix(0, e.origin.Load()+int64(time.Since(e.started)))
}

func (e *endpoints) heard(t time.Time) { e.origin.Store(t.UnixNano() - int64(time.Since(e.started))) }

func (e *endpoints) close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	for _, conn := range e.conns {
		_ = conn.Close() // it fails only if it was closed before
	}
}
