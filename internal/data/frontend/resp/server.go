// Package resp is the Redis front end of a node. To a client, any node looks like one standalone Redis that
// has only strings. docs/internals/redis.md explains how commands become calls.
//
// This package has the connections: their state, their pipelines and their bounds. Start at conn, which
// lists their parts. Beneath it, wire is the format, command and script work on a view, work runs what
// reads and then writes, and shared keeps scripts and cursors for all nodes.
package resp

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/work"
	"github.com/heatsink-kv/heatsink/internal/data/gateway"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/observe/metrics"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const (
	// A node takes one connection for each connectionBytes of its memory, up to maxConnections.
	connectionBytes = 128 << 10
	maxConnections  = 10_000
	// What connections hold beyond their own small allowance may take one part in budgetShare of the memory.
	budgetShare = 8
	acceptRest  = 50 * time.Millisecond
)

// Config is the node that a server is part of.
type Config struct {
	// Guard is nil on a node without TLS.
	Guard       *auth.Guard
	MemoryBytes int64
	Counts      *metrics.RESP
}

// Backend is the parts that a node has once it is a member of a cluster.
type Backend struct {
	Gateway *gateway.Gateway
	Runner  *work.Runner
	// Purge deletes all keys of a tenant.
	Purge func(context.Context, keyspace.Tenant) error
	// Flushed is told of each FLUSHALL or FLUSHDB that has deleted keys, and who sent it.
	Flushed func(ctx context.Context, command string, tenant keyspace.Tenant, actor string)
}

// Server serves one port. It is safe for concurrent use.
type Server struct {
	config   Config
	listener net.Listener
	started  time.Time
	backend  atomic.Pointer[Backend]
	budget   budget
	lastID   atomic.Int64

	// ctx ends the commands under way, and draining lets them finish but takes no more.
	ctx, draining context.Context
	cancel, drain context.CancelFunc
	connections   sync.WaitGroup
}

// NewServer takes over a listener. Until Bind is called, it tells clients that it is loading.
func NewServer(listener net.Listener, config Config) *Server {
	s := &Server{config: config, listener: listener, started: time.Now()}
	s.budget.free.Store(config.MemoryBytes / budgetShare)
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.draining, s.drain = context.WithCancel(s.ctx)
	return s
}

// Bind gives the server its way to the cluster.
func (s *Server) Bind(backend Backend) { s.backend.Store(&backend) }

func (s *Server) maxConnections() int64 {
	return min(s.config.MemoryBytes/connectionBytes, maxConnections)
}

// Serve returns once the server has been drained or closed, and all its connections have ended.
func (s *Server) Serve() {
	defer s.connections.Wait()
	for {
		raw, err := s.listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // such as a lack of file descriptors
			syncx.Sleep(s.draining, acceptRest)
		case s.config.Counts.Connections.Load() >= s.maxConnections():
			s.turnAway(raw)
		default:
			s.config.Counts.Connections.Add(1)
			s.connections.Go(func() {
				defer s.config.Counts.Connections.Add(-1)
				s.serve(raw)
			})
		}
	}
}

func (s *Server) turnAway(raw net.Conn) {
	s.config.Counts.Drops[metrics.DropNoRoom].Add(1)
	if s.config.Guard == nil {
		_, _ = raw.Write([]byte("-ERR max number of clients reached\r\n")) // a new socket has room for it
	}
	_ = raw.Close()
}

// Drain takes no more connections, and ends each one once it has answered what it has read.
func (s *Server) Drain() {
	s.drain()
	_ = s.listener.Close()
}

// Close ends all connections at once.
func (s *Server) Close() {
	s.cancel()
	_ = s.listener.Close()
}
