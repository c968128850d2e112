package transport

import (
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"google.golang.org/grpc/metadata"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/version"
)

// echo is a member that answers each message with its term, but for term 0.
type echo struct {
	*Transport
	server   *grpc.Server
	received atomic.Int32
	mistaken atomic.Uint64
}

func (e *echo) Handle(from keyspace.NodeID, m *peerpb.Message) {
	if e.received.Add(1); m.Term != 0 {
		e.Reply(from, m, keyspace.Term(m.Term), &peerpb.Answer{Ok: true})
	}
}
func (*echo) GroupHeartbeats() map[keyspace.NodeID][]*peerpb.GroupHeartbeat { return nil }
func (*echo) HandleHeartbeats(keyspace.NodeID, []*peerpb.GroupHeartbeat)    {}
func (*echo) Lost(keyspace.NodeID)                                          {}

func startEcho(t *testing.T, cluster keyspace.ClusterID, id keyspace.NodeID, options ...grpc.DialOption) *echo {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	e := &echo{server: grpc.NewServer(rpc.ServerOptions()...)}
	e.Transport = New(Config{
		Cluster: cluster, Node: id, Address: listener.Addr().String(), Version: version.NewActive(version.This), Clock: clock.New(nil), Logger: slog.New(slog.DiscardHandler),
		DialOptions: options, Mistaken: func(_ keyspace.ClusterID, as keyspace.NodeID) { e.mistaken.Store(uint64(as)) },
	})
	e.SetHandler(e)
	peerpb.RegisterLinksServer(e.server, e.Transport)
	go func() { _ = e.server.Serve(listener) }()
	t.Cleanup(e.stop)
	return e
}

func (e *echo) stop() {
	e.server.Stop()
	e.Close()
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

// startPair tells only the first of the second, which must learn of its caller.
func startPair(t *testing.T) (a, b *echo) {
	t.Helper()
	a, b = startEcho(t, "ours", 1), startEcho(t, "ours", 2)
	a.SetPeers(b.Addresses())
	eventually(t, "each sees the other", func() bool { return a.Alive(2) && b.Alive(1) })
	return a, b
}

func TestEachCallGetsItsOwnReply(t *testing.T) {
	_, b := startPair(t)
	var calls sync.WaitGroup
	for term := uint64(1); term <= 200; term++ {
		calls.Go(func() {
			if reply, err := b.Call(t.Context(), 1, &peerpb.Message{Term: term}); reply.GetTerm() != term {
				t.Errorf("call %d got %v, %v", term, reply, err)
			}
		})
	}
	calls.Wait()
}

func TestOpenCallEndsWhenItsPeerDies(t *testing.T) {
	a, b := startPair(t)
	replies := make(chan *peerpb.Message, 1)
	a.Ask(2, new(peerpb.Message), func(reply *peerpb.Message) { replies <- reply })
	eventually(t, "the call arrives", func() bool { return b.received.Load() == 1 })
	b.stop()
	if reply := <-replies; reply != nil {
		t.Errorf("a dead peer replied %v", reply)
	}
	eventually(t, "the peer counts as dead", func() bool { return !a.Alive(2) })
}

func TestLinkChangesRiseWhenAPeerDies(t *testing.T) {
	a, b := startPair(t)
	before := a.LinkChanges()
	b.stop()
	eventually(t, "the peer counts as dead", func() bool { return !a.Alive(2) })
	if after := a.LinkChanges(); after <= before {
		t.Errorf("the count went from %d to %d", before, after)
	}
}

func TestPeerThatIsLeftOutIsDropped(t *testing.T) {
	a, b := startPair(t)
	b.stop()
	a.SetPeers(nil)
	if _, err := a.Conn(2); err == nil || len(a.Peers()) != 0 {
		t.Errorf("still has peers %v", a.Peers())
	}
}

func TestStrangersAreRefused(t *testing.T) {
	for name, c := range map[string]struct {
		headers  map[string]string
		want     string
		mistaken uint64
	}{
		"a client":               {nil, "own nodes", 0},
		"a malformed id":         {map[string]string{rpc.ClusterHeader: "ours", fromHeader: "two", toHeader: "1"}, "own nodes", 0},
		"another cluster":        {map[string]string{rpc.ClusterHeader: "theirs", fromHeader: "2", toHeader: "7"}, "of cluster ours, not theirs", 7},
		"meant for another node": {map[string]string{rpc.ClusterHeader: "ours", fromHeader: "2", toHeader: "3"}, "node 1, not node 3", 0},
		"a copy of this node":    {map[string]string{rpc.ClusterHeader: "ours", fromHeader: "1", toHeader: "1"}, "this is node 1", 0},
	} {
		t.Run(name, func(t *testing.T) {
			e := startEcho(t, "ours", 1)
			conn, err := grpc.NewClient(rpc.Target(e.config.Address), rpc.DialOptions()...)
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = conn.Close() }()
			link, err := peerpb.NewLinksClient(conn).Link(metadata.NewOutgoingContext(t.Context(), metadata.New(c.headers)))
			if err == nil {
				_ = link.Send(&peerpb.Frame{Messages: []*peerpb.Message{{}}}) // the reason comes with the reply
				_, err = link.Recv()
			}
			if status.Code(err) != codes.PermissionDenied || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want a refusal with %q", err, c.want)
			}
			if e.received.Load() != 0 || len(e.Peers()) != 0 || e.mistaken.Load() != c.mistaken {
				t.Errorf("took %d messages, has peers %v, was mistaken for node %d", e.received.Load(), e.Peers(), e.mistaken.Load())
			}
		})
	}
}
