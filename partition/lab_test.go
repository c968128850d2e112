package partition

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/partition/internal/wait"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

const (
	testTimeout = 30 * time.Second
	first       = keyspace.FirstPartition
)

func address(key string) keyspace.Address { return keyspace.Encode("t", 0, []byte(key)) }

// lab is hosts with nothing above them, so that no router retries and no planner
// interferes. A test can rewrite what they receive, and hold them at crash points.
type lab struct {
	t        *testing.T
	sequence atomic.Uint64
	skew     atomic.Int64  // of all wall clocks
	hung     atomic.Uint64 // the node whose disk finishes no more syncs
	closing  sync.WaitGroup

	// onFrame may change a frame, or return false to break its link.
	onFrame atomic.Pointer[func(to keyspace.NodeID, frame *peerpb.Frame) bool]
	onPoint atomic.Pointer[func(*labNode, CrashPoint)]
	onFatal atomic.Pointer[func(error)]

	mu    sync.Mutex
	nodes map[keyspace.NodeID]*labNode // those that are up
	disks map[keyspace.NodeID]*vfs.MemFS
}

// labNode is one run of a node.
type labNode struct {
	*Host
	id     keyspace.NodeID
	server *grpc.Server
	down   atomic.Bool
}

// newLab starts no node yet, but makes some the voters of one partition.
func newLab(t *testing.T, voters ...keyspace.NodeID) *lab {
	t.Parallel()
	l := &lab{t: t, nodes: map[keyspace.NodeID]*labNode{}, disks: map[keyspace.NodeID]*vfs.MemFS{}}
	t.Cleanup(func() {
		for _, n := range l.up() {
			l.crash(n)
		}
		l.closing.Wait()
	})
	for _, id := range voters {
		store := l.openStore(id)
		fsm.New(store, 1, fsm.Newborn(descriptorOn(voters...))).Commit(true)
		l.check(store.Close())
	}
	return l
}

func descriptorOn(voters ...keyspace.NodeID) keyspace.Descriptor {
	d := keyspace.Descriptor{ID: first, Range: keyspace.UserRange, Epoch: 1}
	for _, id := range voters {
		d.Replicas = append(d.Replicas, keyspace.Replica{Node: id, ID: 1})
	}
	return d
}

// startLab runs one partition on some nodes.
func startLab(t *testing.T, voters ...keyspace.NodeID) *lab {
	l := newLab(t, voters...)
	for _, id := range voters {
		l.start(id)
	}
	return l
}

func (l *lab) check(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

func (l *lab) openStore(id keyspace.NodeID) *storage.Store {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.disks[id] == nil {
		l.disks[id] = vfs.NewCrashableMem()
	}
	hang := errorfs.InjectorFunc(func(op errorfs.Op) error {
		if l.hung.Load() == uint64(id) && op.Kind == errorfs.OpFileSyncData {
			wait.Poll(l.t.Context(), func() bool { return l.hung.Load() != uint64(id) })
		}
		return nil
	})
	store, err := storage.Open(storage.Options{
		Dir: "data", FS: errorfs.Wrap(l.disks[id], hang), MemoryBytes: 32 << 20, Logger: slog.New(slog.DiscardHandler),
		Fatal: func(err error) { panic(err) },
	})
	l.check(err)
	return store
}

func (l *lab) start(id keyspace.NodeID) *labNode {
	listener, err := new(net.ListenConfig).Listen(l.t.Context(), "tcp", "127.0.0.1:0")
	l.check(err)
	logger, n := slog.New(slog.DiscardHandler), &labNode{id: id}
	now := clock.New(func() time.Time { return time.Now().Add(time.Duration(l.skew.Load())) })
	now.SetMembers(1)
	active := version.NewActive(version.This)
	active.Raise(version.This.Newest)
	links := transport.New(transport.Config{Cluster: "lab", Node: id, Address: listener.Addr().String(), Version: active, Clock: now, Logger: logger,
		DialOptions: []grpc.DialOption{grpc.WithStreamInterceptor(l.tapDialled(id))}})
	n.server = grpc.NewServer(append(rpc.ServerOptions(), grpc.StreamInterceptor(
		func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			return handle(service, tappedStream{stream, l, id})
		}))...)
	n.Host = Open(Config{
		Node: id, Store: l.openStore(id), Transport: links, Clock: now, Logger: logger, Version: active,
		Fatal: func(err error) {
			if hook := l.onFatal.Load(); hook != nil {
				(*hook)(err)
			}
			panic(err)
		},
		ChangeAt: func(ctx context.Context, at keyspace.Address, request *peerpb.ChangeRequest) *peerpb.ChangeResponse {
			return l.changeAt(ctx, n, at, request)
		},
		Reached: func(point CrashPoint) {
			if hook := l.onPoint.Load(); hook != nil {
				(*hook)(n, point)
			}
		},
	})
	n.Register(n.server)
	peerpb.RegisterLinksServer(n.server, links)
	go func() { _ = n.server.Serve(listener) }()

	l.mu.Lock()
	defer l.mu.Unlock()
	peers := map[keyspace.NodeID]string{}
	for _, other := range l.nodes {
		peers[other.id] = other.config.Transport.Addresses()[other.id]
	}
	links.SetPeers(peers)
	l.nodes[id] = n
	return n
}

type tappedStream struct {
	grpc.ServerStream
	lab *lab
	to  keyspace.NodeID
}

func (s tappedStream) RecvMsg(m any) error { return s.lab.tap(s.to, m, s.ServerStream.RecvMsg(m)) }

type tappedClientStream struct {
	grpc.ClientStream
	lab *lab
	to  keyspace.NodeID
}

func (s tappedClientStream) RecvMsg(m any) error {
	return s.lab.tap(s.to, m, s.ClientStream.RecvMsg(m))
}

// tapDialled taps the frames that come back on a node's own links.
func (l *lab) tapDialled(id keyspace.NodeID) grpc.StreamClientInterceptor {
	return func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
		stream, err := open(ctx, desc, conn, method, options...)
		return tappedClientStream{stream, l, id}, err
	}
}

func (l *lab) tap(to keyspace.NodeID, m any, err error) error {
	frame, isFrame := m.(*peerpb.Frame)
	if hook := l.onFrame.Load(); err == nil && isFrame && hook != nil && !(*hook)(to, frame) {
		return errors.New("the link is cut")
	}
	return err
}

// tamper runs change on every message and heartbeat that any node receives from now on.
func (l *lab) tamper(change func(to keyspace.NodeID, m *peerpb.Message)) {
	l.onFrame.Store(new(func(to keyspace.NodeID, frame *peerpb.Frame) bool {
		for _, heartbeat := range frame.GetHeartbeat().GetGroups() {
			change(to, &peerpb.Message{Body: &peerpb.Message_GroupHeartbeat{GroupHeartbeat: heartbeat}})
		}
		for _, m := range frame.Messages {
			change(to, m)
		}
		return true
	}))
}

// hold stops all that reach a point until release is called.
func (l *lab) hold(point CrashPoint) (held *atomic.Bool, release func()) {
	ctx, release := context.WithCancel(l.t.Context())
	held = new(atomic.Bool)
	l.onPoint.Store(new(func(_ *labNode, reached CrashPoint) {
		if reached == point {
			held.Store(true)
			<-ctx.Done()
		}
	}))
	return held, release
}

// crashAt crashes a node when it reaches a point.
func (l *lab) crashAt(victim *labNode, point CrashPoint) {
	l.onPoint.Store(new(func(n *labNode, reached CrashPoint) {
		if n == victim && reached == point {
			l.crash(n)
		}
	}))
}

// crash silences a node, and only then takes what it has synced.
func (l *lab) crash(n *labNode) {
	if n.down.Swap(true) {
		return
	}
	n.config.Transport.Close()
	n.server.Stop()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.disks[n.id] = l.disks[n.id].CrashClone(vfs.CrashCloneCfg{})
	l.closing.Go(func() {
		n.Close()
		if err := n.config.Store.Close(); err != nil {
			l.t.Errorf("close the store of node %d: %v", n.id, err)
		}
	})
	delete(l.nodes, n.id)
}

// up returns the running nodes in the order of their ids, so that a test picks the same one each time.
func (l *lab) up() []*labNode {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.SortedFunc(maps.Values(l.nodes), func(a, b *labNode) int { return cmp.Compare(a.id, b.id) })
}

func (l *lab) eventually(what string, holds func() bool) {
	l.t.Helper()
	ctx, cancel := context.WithTimeout(l.t.Context(), testTimeout)
	defer cancel()
	if !wait.Poll(ctx, holds) {
		for _, n := range l.up() {
			l.t.Logf("node %d has %+v", n.id, n.Statuses())
		}
		l.t.Fatalf("waited in vain until %s", what)
	}
}

func (n *labNode) owner(key string) *Replica { return n.Find(keyspace.Position{Address: address(key)}) }

// status describes one replica, if the node has data for it.
func (n *labNode) status(id keyspace.PartitionID) (Status, bool) {
	if r := n.registry.all()[id]; r != nil && !r.empty() {
		return r.status(), true
	}
	return Status{}, false
}

func (l *lab) leaderOf(at keyspace.Address) *labNode {
	for _, n := range l.up() {
		if r := n.Find(keyspace.Position{Address: at}); r != nil && r.Route().Leader == n.id {
			return n
		}
	}
	return nil
}

func (l *lab) leader(key string) (n *labNode) {
	l.t.Helper()
	l.eventually(key+" has a leader", func() bool { n = l.leaderOf(address(key)); return n != nil })
	return n
}

// followers returns the running voters of a key's partition, other than its leader.
func (l *lab) followers(key string) []*labNode {
	leader := l.leader(key)
	route := leader.owner(key).Route()
	return slices.DeleteFunc(l.up(), func(n *labNode) bool {
		replica, member := route.On(n.id)
		return n == leader || !member || replica.Learner
	})
}

// changeAt stands in for a node's router.
func (l *lab) changeAt(ctx context.Context, from *labNode, at keyspace.Address, request *peerpb.ChangeRequest) *peerpb.ChangeResponse {
	response := &peerpb.ChangeResponse{Outcome: peerpb.ChangeResponse_OUTCOME_NOT_LEADER}
	wait.Poll(ctx, func() bool {
		if n := l.leaderOf(at); n != nil && !from.down.Load() {
			response = n.Change(ctx, request)
		}
		return response.Outcome != peerpb.ChangeResponse_OUTCOME_NOT_LEADER
	})
	return response
}

// try asks the leader of a key's partition for a change, at its present epoch.
func (l *lab) try(key string, request *peerpb.ChangeRequest) *peerpb.ChangeResponse {
	l.t.Helper()
	n := l.leader(key)
	route := n.owner(key).Route()
	request.Partition, request.Epoch = uint64(route.ID), cmp.Or(request.Epoch, uint64(route.Epoch))
	ctx, cancel := context.WithTimeout(l.t.Context(), testTimeout)
	defer cancel()
	return n.Change(ctx, request)
}

func (l *lab) change(key string, request *peerpb.ChangeRequest) *peerpb.ChangeResponse {
	l.t.Helper()
	response := l.try(key, request)
	if response.Outcome != peerpb.ChangeResponse_OUTCOME_DONE {
		l.t.Fatalf("%v: %v", request, response)
	}
	return response
}

func splitAt(key string, child keyspace.PartitionID) *peerpb.ChangeRequest {
	return &peerpb.ChangeRequest{Change: &peerpb.ChangeRequest_Split{Split: &peerpb.SplitAt{Address: []byte(address(key)), Child: uint64(child)}}}
}

func addLearner(id keyspace.NodeID) *peerpb.ChangeRequest {
	return &peerpb.ChangeRequest{Change: &peerpb.ChangeRequest_AddLearner{AddLearner: uint64(id)}}
}

func promote(id keyspace.NodeID) *peerpb.ChangeRequest {
	return &peerpb.ChangeRequest{Change: &peerpb.ChangeRequest_Promote{Promote: uint64(id)}}
}

func removal(id keyspace.NodeID) *peerpb.ChangeRequest {
	return &peerpb.ChangeRequest{Change: &peerpb.ChangeRequest_Remove{Remove: uint64(id)}}
}

func lead(id keyspace.NodeID) *peerpb.ChangeRequest {
	return &peerpb.ChangeRequest{Change: &peerpb.ChangeRequest_Lead{Lead: uint64(id)}}
}

func getOp(key string) *peerpb.Op {
	return &peerpb.Op{Kind: pb.Kind_KIND_GET, Tenant: "t", Key: []byte(key)}
}

func (l *lab) putOp(key, value string) *peerpb.Op {
	sequence := l.sequence.Add(1)
	return &peerpb.Op{
		Kind: pb.Kind_KIND_PUT, Tenant: "t", Key: []byte(key), Value: []byte(value),
		Writer: 1, Sequence: sequence, OpenBehind: sequence - 1, Stamp: time.Now().UnixNano() + l.skew.Load(),
	}
}

// submit makes one attempt at one node.
func (n *labNode) submit(op *peerpb.Op) <-chan *pb.Result {
	results := make(chan *pb.Result, 1)
	n.Find(operation.Position(op)).Submit(op, operation.Position(op), nil, func(result *pb.Result) { results <- result })
	return results
}

func (l *lab) await(results <-chan *pb.Result) *pb.Result {
	l.t.Helper()
	select {
	case result := <-results:
		return result
	case <-time.After(testTimeout):
		l.t.Fatal("an operation was never answered")
		return nil
	}
}

// do tries an operation at the leader until it is settled.
func (l *lab) do(op *peerpb.Op) (result *pb.Result) {
	l.t.Helper()
	l.eventually("an operation is settled", func() bool {
		result = l.await(l.leader(string(op.Key)).submit(op))
		return operation.Final(result)
	})
	return result
}

func (l *lab) put(key, value string) {
	l.t.Helper()
	if result := l.do(l.putOp(key, value)); result.Code != pb.Code_CODE_OK {
		l.t.Fatalf("put %s: %v", key, result)
	}
}

func (l *lab) wantValue(key, want string) {
	l.t.Helper()
	if got := l.do(getOp(key)); string(got.Value) != want {
		l.t.Errorf("%s is %v, want %q", key, got, want)
	}
}

// stored returns what is on a node's own disk.
func (n *labNode) stored(key string) string {
	record, _ := n.config.Store.Get(address(key))
	return string(record.Value)
}

// settle waits until all nodes that are up have applied the whole log of a key's partition.
func (l *lab) settle(key string) {
	l.t.Helper()
	l.eventually("all replicas have caught up", func() bool {
		leader := l.leader(key).owner(key)
		return !slices.ContainsFunc(l.up(), func(n *labNode) bool {
			status, _ := n.status(leader.id)
			return status.applied != leader.group.LastIndex()
		})
	})
}

// wantAgreement compares the digests of a key's partition on all nodes that are up.
func (l *lab) wantAgreement(key string) {
	l.t.Helper()
	l.settle(key)
	response := l.change(key, &peerpb.ChangeRequest{Change: &peerpb.ChangeRequest_Digest{Digest: &peerpb.Digest{}}})
	ctx, cancel := context.WithTimeout(l.t.Context(), testTimeout)
	defer cancel()
	digests := map[string]keyspace.NodeID{}
	for _, n := range l.up() {
		digests[string(n.owner(key).digests.at(ctx, keyspace.Index(response.Index)))] = n.id
	}
	if len(digests) != 1 || digests[""] != 0 {
		l.t.Errorf("the replicas of %s differ: %x", key, digests)
	}
}
