package recovery

import (
	"context"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/control/agent"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// bareNode is a survivor that has no replicas and runs no member.
type bareNode struct {
	peerpb.UnimplementedMembershipServer
	*Survivor
	// A node that is down refuses all calls, and one that is busy refuses plans.
	down, busy atomic.Bool
}

func (n *bareNode) Identify(context.Context, *peerpb.IdentifyRequest) (*peerpb.IdentifyResponse, error) {
	return &peerpb.IdentifyResponse{ClusterId: "c", Node: n.Identity().Node, Address: n.Address, Build: version.This.Proto()}, nil
}

func (n *bareNode) intercept(ctx context.Context, request any, call *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	if n.down.Load() || n.busy.Load() && call.FullMethod == peerpb.Recovery_Rebuild_FullMethodName {
		return nil, status.Error(codes.Unavailable, "it does not answer")
	}
	return handle(ctx, request)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// startBare returns nodes 1 to 4 by their ids. The last is down.
func startBare(t *testing.T) map[uint64]*bareNode {
	t.Parallel()
	nodes, state, quiet := map[uint64]*bareNode{}, &peerpb.ClusterState{LastNode: 4}, slog.New(slog.DiscardHandler)
	for id := uint64(1); id <= state.LastNode; id++ {
		port, n := must(net.Listen("tcp", "127.0.0.1:0")), new(bareNode)
		n.Survivor = &Survivor{
			Address: port.Addr().String(), Store: must(storage.Open(storage.Options{Dir: "data", FS: vfs.NewMem(), MemoryBytes: 8 << 20, Logger: quiet})),
			Identity: func() *peerpb.Identity { return &peerpb.Identity{ClusterId: "c", Node: id} }, Now: time.Now, Logger: quiet,
			Running: func() *Running { return nil }, Quarantine: func() (string, error) { return "", nil },
			Restart: func() { n.halted.Store(true) }, Resume: func() error { return nil },
		}
		must(n.Open())
		server := grpc.NewServer(grpc.UnaryInterceptor(n.intercept))
		peerpb.RegisterMembershipServer(server, n)
		peerpb.RegisterRecoveryServer(server, n.Survivor)
		go func() { _ = server.Serve(port) }()
		t.Cleanup(func() {
			server.GracefulStop()
			_ = n.Store.Close()
		})
		nodes[id], state.Members = n, append(state.Members, &peerpb.Member{Id: id, Address: n.Address})
	}
	for _, n := range nodes {
		agent.SaveState(n.Store, state)
	}
	nodes[4].down.Store(true)
	return nodes
}

type lastResponse struct {
	grpc.ServerStream
	response *pb.RecoverResponse
}

func (*lastResponse) Context() context.Context { return context.Background() }

func (s *lastResponse) Send(response *pb.RecoverResponse) error {
	s.response = response
	return nil
}

func (n *bareNode) recover(request *pb.RecoverRequest) (*pb.RecoverResponse, error) {
	co := &Coordinator{Self: n.Survivor, Dial: func(address string) (*grpc.ClientConn, error) {
		return grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	}}
	var stream lastResponse
	err := co.Recover(request, &stream)
	return stream.response, err
}

// coordinate repeats the call a few times, and reports whether the recovery is done.
func (n *bareNode) coordinate(lost ...uint64) bool {
	for range 8 {
		if response, err := n.recover(&pb.RecoverRequest{Lost: lost, Confirm: true}); err == nil && response.GetStage() == pb.RecoverResponse_STAGE_DONE {
			return true
		}
	}
	return false
}

// linkedTo4 has the node's surveys show a live link to node 4 while alive says so.
func (n *bareNode) linkedTo4(alive func() bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	address := must(agent.LoadState(n.Store)).Members[3].Address
	n.Running = func() *Running {
		if !alive() {
			return new(Running)
		}
		return &Running{LivePeers: []*peerpb.PeerAddress{{Node: 4, Address: address}}}
	}
}

func (n *bareNode) plan() *peerpb.RebuildPlan { return n.record.Load().GetPlan() }

// Node 4 has just died, and node 2 takes as long to notice as a link may.
func TestANodeThatHasJustDiedIsNotCalledRunning(t *testing.T) {
	nodes := startBare(t)
	died := sync.OnceValue(time.Now)
	nodes[2].linkedTo4(func() bool { return time.Since(died()) < transport.HeartbeatTimeout })
	if response, err := nodes[1].recover(&pb.RecoverRequest{Lost: []uint64{4}}); err != nil || response.GetStage() != pb.RecoverResponse_STAGE_PLANNED {
		t.Errorf("got %v and %v", response, err)
	}
}

func TestANodeThatOnlyAnotherSurvivorReachesIsRunning(t *testing.T) {
	nodes := startBare(t)
	nodes[2].linkedTo4(func() bool { return true })
	if _, err := nodes[1].recover(&pb.RecoverRequest{Lost: []uint64{4}}); !strings.Contains(status.Convert(err).Message(), "node 4 at "+nodes[4].Address+" is still running") {
		t.Errorf("got %v", err)
	}
}

func TestCoordinatorsThatRunAtOnceCarryOutOnePlan(t *testing.T) {
	nodes := startBare(t)
	var runs sync.WaitGroup
	for id := range uint64(3) {
		runs.Go(func() {
			if !nodes[id+1].coordinate(4) {
				t.Errorf("node %d did not finish", id+1)
			}
		})
	}
	runs.Wait()
	for id := range uint64(3) {
		if n := nodes[id+1]; n.halted.Load() || n.plan().GetSummary().GetIncarnation() != 1 || !proto.Equal(n.plan(), nodes[1].plan()) {
			t.Errorf("node %d has %v, and node 1 has %v", id+1, n.record.Load(), nodes[1].plan())
		}
	}
}

// Nodes 1 and 2 each carry out a plan that no other node gets. The first of them then comes back.
func TestNoIncarnationOrVersionOfAnAbandonedAttemptIsUsedAgain(t *testing.T) {
	nodes := startBare(t)
	nodes[2].busy.Store(true)
	nodes[3].busy.Store(true)
	nodes[1].coordinate(4)
	nodes[1].down.Store(true)
	nodes[2].coordinate(1, 4)
	nodes[2].down.Store(true)
	nodes[1].down.Store(false)
	nodes[3].busy.Store(false)

	if !nodes[3].coordinate(2, 4) {
		t.Fatal("the recovery did not finish")
	}
	abandoned, final := nodes[2].plan(), nodes[3].plan()
	if abandoned.GetSummary().GetIncarnation() != 2 || final.Summary.Incarnation != 3 || final.Version < abandoned.Version+versionGap {
		t.Errorf("the plan\n%v follows\n%v", final, abandoned)
	}
}

// Node 2 may be carrying out another coordinator's plan, which then has to be node 3's too.
func TestAPlanIsPassedOnNoFurtherThanANodeThatRefusesIt(t *testing.T) {
	nodes := startBare(t)
	nodes[2].busy.Store(true)
	nodes[3].busy.Store(true)
	nodes[1].coordinate(4)
	nodes[3].busy.Store(false)
	if nodes[1].coordinate(4) || nodes[1].plan() == nil || nodes[3].plan() != nil {
		t.Errorf("node 1 has %v, and node 3 has %v", nodes[1].plan(), nodes[3].plan())
	}
}

func TestAKeptCountersVersionJumpsIfAStripeIsGone(t *testing.T) {
	surveys, lost, kept := twoHalves()
	home := &peerpb.SaltRecord{Address: []byte(keyspace.Encode("u", 0, []byte("k"))), Generation: 9, Stripes: 2}
	// The kept partition ends between the counter's two stripes, and nobody has the rest.
	gone := keyspace.Encode("u", keyspace.FirstStripe+1, []byte("k"))
	for _, held := range slices.Concat([]*peerpb.ReplicaCopy{kept}, surveys[2].Copies) {
		held.Partition.End, held.Salts = []byte(gone), []*peerpb.SaltRecord{home}
	}
	surveys[1].Copies = slices.DeleteFunc(surveys[1].Copies, func(held *peerpb.ReplicaCopy) bool { return held == lost })
	plan := makePlan(surveys, &peerpb.Halt{Incarnation: 1}, planTime)

	n := startBare(t)[plan.Summary.Rebuilt[len(plan.Summary.Rebuilt)-1].Node]
	if err := n.carryOut(plan); err != nil {
		t.Fatal(err)
	}
	if stripe, _ := n.Store.Get(gone); stripe.Version < 1<<32 {
		t.Errorf("the stripe counts %d adds", stripe.Version)
	}
	if _, found := n.Store.Get(keyspace.Encode("u", keyspace.FirstStripe, []byte("k"))); found {
		t.Error("the kept partition's stripe was written")
	}
}
