// Package node wires a node together: it opens the ports and the data directory, builds the
// other packages' parts, and starts and stops them in order.
//
// A node listens from the start, but refuses most calls until it has founded or joined a
// cluster. From then on it is a member for as long as its disk lasts. The bootstrap package
// gets it into a cluster, and the datadir package looks after its data directory.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"github.com/heatsink-kv/heatsink/internal/control/recovery"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp"
	"github.com/heatsink-kv/heatsink/internal/data/ingress"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/node/bootstrap"
	"github.com/heatsink-kv/heatsink/internal/node/datadir"
	"github.com/heatsink-kv/heatsink/internal/observe/metrics"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	"github.com/heatsink-kv/heatsink/internal/security/certs"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	handOverTimeout = 5 * time.Second
	// drainTimeout is how long calls in flight get to finish after a hand-over.
	drainTimeout = 250 * time.Millisecond
)

// Node is a running kvd.
type Node struct {
	config    Config // with Advertise and Logger filled in
	dir       *datadir.Dir
	bootstrap *bootstrap.Bootstrap
	recovery  *recovery.Coordinator
	server    *ingress.Server
	services  *services
	health    *health.Server
	http      *http.Server // nil without Config.HTTP
	resp      *resp.Server // nil without Config.RESP
	// httpPort and respPort are nil if their servers are.
	grpcPort, httpPort, respPort net.Listener
	respCounts                   metrics.RESP

	// certs and guard are nil without Config.TLS.
	certs   *certs.Store
	guard   *auth.Guard
	keyring auth.Keyring

	// serving ends when the node is closed, or stops by itself with a cause.
	serving context.Context
	stop    context.CancelCauseFunc
	tasks   sync.WaitGroup
	close   func() error
	leaving atomic.Bool

	member atomic.Pointer[member] // nil until the node is a member
}

var errClosed = errors.New("the node was closed")

// Start opens the node's disk and ports. It does not wait to be part of a cluster.
func Start(config Config) (*Node, error) {
	if err := config.Check(); err != nil {
		return nil, err
	}
	config.Logger = cmp.Or(config.Logger, slog.Default())
	n := &Node{config: config, health: health.NewServer()}
	if err := n.open(); err != nil {
		n.closePorts()
		return nil, err
	}
	n.serving, n.stop = context.WithCancelCause(context.Background())
	n.close = sync.OnceValue(n.shutDown)
	n.recovery = n.newRecovery()
	n.bootstrap = &bootstrap.Bootstrap{
		Advertise: n.config.Advertise, Zone: config.Zone, Join: n.config.Join, Build: config.build(), Wall: config.wall, Dir: n.dir, Dialer: n.dialer(), Logger: config.Logger,
		Serving: n.serving, Stop: n.stop, Err: n.Err, BecomeMember: n.becomeMember, IsMember: func() bool { return n.ID() != 0 }, Halted: n.recovery.Self.Reason,
	}
	n.declare()
	if err := n.enter(); err != nil {
		n.closePorts()
		return nil, errors.Join(err, n.Close())
	}
	n.serve()
	return n, nil
}

// open takes the ports and certificates before the disk, so that a start that fails
// on them leaves no data directory behind.
func (n *Node) open() (err error) {
	config := &n.config
	if n.grpcPort = config.Seams.Listener; n.grpcPort == nil {
		if n.grpcPort, err = Listen("--listen", config.Listen); err != nil {
			return err
		}
	}
	if config.HTTP != "" {
		if n.httpPort, err = Listen("--http", config.HTTP); err != nil {
			return err
		}
	}
	if config.RESP != "" {
		if n.respPort, err = Listen("--resp", config.RESP); err != nil {
			return err
		}
	}
	if config.Advertise, err = config.advertised(n.grpcPort.Addr()); err != nil {
		return err
	}
	if err := n.openCertificates(); err != nil {
		return err
	}
	n.dir, err = config.openDir()
	return err
}

// closePorts is for a start that fails. Once the servers run, they close the ports themselves.
func (n *Node) closePorts() {
	for _, port := range []net.Listener{n.grpcPort, n.httpPort, n.respPort} {
		if port != nil {
			_ = port.Close()
		}
	}
}

func (n *Node) declare() {
	n.server = ingress.NewServer(n.guard, n.config.MemoryBytes)
	n.services = declareServices(n.server, n.bootstrap.Refuse,
		&pb.KV_ServiceDesc, &pb.Routing_ServiceDesc, &pb.Admin_ServiceDesc, &peerpb.Restores_ServiceDesc,
		&peerpb.Links_ServiceDesc, &peerpb.Partitions_ServiceDesc, &peerpb.Forwarding_ServiceDesc, &peerpb.Control_ServiceDesc, &peerpb.Watching_ServiceDesc)
	peerpb.RegisterMembershipServer(n.server, membership{node: n})
	peerpb.RegisterRecoveryServer(n.server, n.recovery.Self)
	healthpb.RegisterHealthServer(n.server, n.health)
	reflection.Register(n.server)
	if n.respPort != nil {
		n.resp = resp.NewServer(n.respPort, resp.Config{Guard: n.guard, MemoryBytes: n.config.MemoryBytes, Counts: &n.respCounts})
	}
	n.publishHealth()
}

// enter makes the node a member if its disk says that it is one, and otherwise starts the
// bootstrap. The gRPC server starts afterwards, so that a member that restarts never answers as
// if it had no cluster.
func (n *Node) enter() error {
	switch id := n.dir.Identity.Get(); {
	case id.GetRemoved():
		return n.removedError()
	case id.GetNode() != 0 && !id.GetContested():
		return n.enterAsMember()
	}
	n.services.bindOnly(&pb.Admin_ServiceDesc, "Init", founder{node: n})
	n.tasks.Go(n.bootstrap.Run)
	return nil
}

func (n *Node) serve() {
	n.tasks.Go(func() {
		if err := n.server.Serve(n.grpcPort); err != nil && !n.leaving.Load() {
			n.stop(fmt.Errorf("serve %s: %w", n.grpcPort.Addr(), err))
		}
	})
	n.tasks.Go(func() {
		<-n.serving.Done()
		n.server.Stop()
	})
	n.tasks.Go(n.watchHealth)
	n.tasks.Go(n.watchCertificates)
	attrs := []any{"grpc", n.grpcPort.Addr().String(), "advertise", n.config.Advertise, "data", n.config.DataDir, "tls", n.config.secure()}
	if n.httpPort != nil {
		n.serveHTTP(n.guard.Listener(n.httpPort))
		attrs = append(attrs, "http", n.httpPort.Addr().String())
	}
	if n.resp != nil {
		n.tasks.Go(n.resp.Serve)
		context.AfterFunc(n.serving, n.resp.Close)
		attrs = append(attrs, "resp", n.RESPAddress())
	}
	n.config.Logger.Info("listening", attrs...)
}

// ID returns the node's id, or 0 until it is a member.
func (n *Node) ID() keyspace.NodeID {
	if m := n.member.Load(); m != nil {
		return m.id
	}
	return 0
}

// Replicas returns how many replicas have data on the node's disk.
func (n *Node) Replicas() int {
	if m := n.member.Load(); m != nil {
		return len(m.host.Routes())
	}
	return 0
}

// Done is closed when the node has stopped serving. It must still be closed.
func (n *Node) Done() <-chan struct{} { return n.serving.Done() }

// Err says why the node stopped serving by itself, or is nil.
func (n *Node) Err() error {
	if err := context.Cause(n.serving); !errors.Is(err, errClosed) {
		return err
	}
	return nil
}

// HandOver prepares for Close, so that clients hardly notice: the node turns
// unready, gives its leaderships away and lets the calls in flight finish.
func (n *Node) HandOver(ctx context.Context) {
	n.leaving.Store(true)
	n.publishHealth()
	m := n.member.Load()
	if m == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
	defer cancel()
	m.agent.Leave(ctx)
	m.host.HandOver(ctx)

	if n.resp != nil {
		n.resp.Drain()
	}
	// Streams between members never end by themselves, so the graceful stop is cut short.
	draining, drained := context.WithTimeout(ctx, drainTimeout)
	go func() {
		defer drained()
		n.server.GracefulStop()
	}()
	<-draining.Done()
}

// Close stops the node at once, and waits until it has.
func (n *Node) Close() error { return n.close() }

func (n *Node) shutDown() error {
	n.stop(errClosed)
	n.server.Stop()
	if n.http != nil {
		_ = n.http.Close()
	}
	n.tasks.Wait()
	if m := n.member.Load(); m != nil {
		m.close()
	}
	return n.dir.Store.Close()
}
