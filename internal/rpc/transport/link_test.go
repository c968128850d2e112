package transport

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// ownLink counts the messages that a node sends on its own link. If it is released, the node makes no
// offer to share that link, like a node of the first release.
type ownLink struct {
	released bool
	messages atomic.Int32
}

type countedStream struct {
	grpc.ClientStream
	link *ownLink
}

func (s countedStream) SendMsg(m any) error {
	s.link.messages.Add(int32(len(m.(*peerpb.Frame).Messages)))
	return s.ClientStream.SendMsg(m)
}

func (l *ownLink) option() grpc.DialOption {
	return grpc.WithStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
		if l.released {
			ctx = metadata.NewOutgoingContext(ctx, nil)
		}
		stream, err := open(ctx, desc, conn, method, options...)
		return countedStream{stream, l}, err
	})
}

func TestMessagesUseOneLinkUnlessNoOfferIsMade(t *testing.T) {
	for released, want := range map[bool]int32{false: 0, true: 2} {
		lower, higher := &ownLink{released: released}, new(ownLink)
		a, b := startEcho(t, "ours", 1, lower.option()), startEcho(t, "ours", 2, higher.option())
		b.SetPeers(a.Addresses())
		eventually(t, "each sees the other", func() bool { return a.Alive(2) && b.Alive(1) })
		for to, from := range map[keyspace.NodeID]*echo{1: b, 2: a} {
			if _, err := from.Call(t.Context(), to, &peerpb.Message{Term: 1}); err != nil {
				t.Fatal(err)
			}
			if forwards := from.Forward(to, new(peerpb.Op), func(*pb.Result) {}); forwards == released {
				t.Errorf("released: %t; Forward to node %d reports %t", released, to, forwards)
			}
		}
		if lower.messages.Load() != 2 || higher.messages.Load() != want {
			t.Errorf("released: %t; the links carried %d and %d messages out", released, lower.messages.Load(), higher.messages.Load())
		}
	}
}

func TestLinkIsSharedAgainAfterEitherLinkBreaks(t *testing.T) {
	a, b := startPair(t)
	for _, p := range []*peer{a.peer(2), b.peer(1)} {
		broken := p.dialled.Load()
		broken.end(errReplaced)
		eventually(t, "calls work again", func() bool {
			if p.dialled.Load() == broken || !a.peer(2).sharesOwnLink() {
				return false
			}
			_, errA := a.Call(t.Context(), 2, &peerpb.Message{Term: 1})
			_, errB := b.Call(t.Context(), 1, &peerpb.Message{Term: 1})
			return errA == nil && errB == nil
		})
	}
}

// serveOps answers each operation with its delta, but for a delta of 0.
func (e *echo) serveOps() {
	e.ServeOps(func(answer func(OpID, *pb.Result)) func([]*peerpb.Op) {
		var next OpID
		return func(ops []*peerpb.Op) {
			for _, op := range ops {
				if e.received.Add(1); op.Delta != 0 {
					answer(next, &pb.Result{Number: op.Delta})
				}
				next++
			}
		}
	})
}

func (e *echo) forward(t *testing.T, to keyspace.NodeID, delta int64) <-chan *pb.Result {
	results := make(chan *pb.Result, 1)
	if !e.Forward(to, &peerpb.Op{Delta: delta}, func(result *pb.Result) { results <- result }) {
		t.Error("the link is not shared")
		close(results)
	}
	return results
}

func TestEachForwardedOperationGetsItsOwnResult(t *testing.T) {
	a, b := startPair(t)
	if got := <-a.forward(t, 2, 7); got.GetCode() != pb.Code_CODE_UNREACHABLE {
		t.Errorf("a node that serves nothing yet gave %v", got)
	}
	a.serveOps()
	b.serveOps()
	var forwarding sync.WaitGroup
	for to, from := range map[keyspace.NodeID]*echo{1: b, 2: a} {
		for delta := int64(1); delta <= 100; delta++ {
			forwarding.Go(func() {
				if got := <-from.forward(t, to, delta); got.GetNumber() != delta {
					t.Errorf("operation %d at node %d gave %v", delta, to, got)
				}
			})
		}
	}
	forwarding.Wait()
}

func TestForwardedOperationIsInDoubtWhenItsPeerDiesOrHangs(t *testing.T) {
	for name, harm := range map[string]func(*testing.T, *echo){
		"dies": func(_ *testing.T, b *echo) { b.stop() },
		"hangs": func(t *testing.T, b *echo) {
			b.peer(1).mu.Lock()
			t.Cleanup(b.peer(1).mu.Unlock)
		},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := startPair(t)
			b.serveOps()
			results := a.forward(t, 2, 0)
			eventually(t, "the operation arrives", func() bool { return b.received.Load() == 1 })
			harm(t, b)
			if got := <-results; got.GetCode() != pb.Code_CODE_UNKNOWN {
				t.Errorf("got %v", got)
			}
		})
	}
}

func TestControlTrafficGoesFirstButAppendsStayInOrder(t *testing.T) {
	appendTo := func(call, partition uint64, urgent bool, bytes int) *peerpb.Message {
		body := &peerpb.Message_Append{Append: &peerpb.Append{Entries: []*peerpb.LogEntry{{Data: make([]byte, bytes)}}}}
		return &peerpb.Message{Call: call, Partition: partition, Urgent: urgent, Body: body}
	}
	var q messageQueue
	for _, m := range []*peerpb.Message{appendTo(1, 5, false, frameBytes), appendTo(2, 6, false, 1), appendTo(3, 7, false, 1), {Call: 4, Urgent: true}, appendTo(5, 6, true, 1)} {
		q.push(m)
	}
	for _, want := range [][]uint64{{4, 2, 5, 1}, {3}} {
		var frame peerpb.Frame
		var got []uint64
		q.fill(&frame)
		for _, m := range frame.Messages {
			got = append(got, m.Call)
		}
		if !slices.Equal(got, want) {
			t.Errorf("a frame has the calls %v, want %v", got, want)
		}
	}
	for q.push(appendTo(6, 5, false, frameBytes)) {
	}
	if !q.push(&peerpb.Message{Urgent: true}) {
		t.Error("clients' traffic left no room for control traffic")
	}
}

func TestLatencyIgnoresStallsButFollowsTheNetwork(t *testing.T) {
	var r roundTrips
	now := time.Hour
	observe := func(trip, lasting time.Duration) time.Duration {
		for end := now + lasting; now < end; now += HeartbeatInterval {
			r.observe(now, now-trip)
		}
		return time.Duration(r.shortest.Load())
	}
	observe(time.Millisecond, time.Second)
	if got := observe(80*time.Millisecond, latencyWindow); got != time.Millisecond {
		t.Errorf("during a stall, the latency is %s", got)
	}
	if got := observe(80*time.Millisecond, latencyWindow+time.Second); got != 80*time.Millisecond {
		t.Errorf("on a network that stays slow, the latency is %s", got)
	}
}

func TestForwardedOperationsAreCombinedFromProtocolTwoOn(t *testing.T) {
	config := &Config{Version: version.NewActive(version.This)}
	config.Combine = func(ops []*peerpb.Op, dones []func(*pb.Result)) ([]*peerpb.Op, []func(*pb.Result)) {
		return ops[:1], dones[:1]
	}
	for _, want := range []int{3, 1} {
		f, op, frame := forwarding{sent: map[OpID]forwarded{}}, new(peerpb.Op), new(peerpb.Frame)
		weight := operation.Weight(op)
		for range 3 {
			f.ops.push(forwarded{op: op, weight: weight}, weight)
			f.weight += weight
		}
		if f.fill(frame, config); len(frame.Ops) != want || len(f.sent) != want || f.weight != want*weight {
			t.Errorf("protocol %d: %d operations were sent, and %d that weigh %d await a result", config.Version.Protocol(), len(frame.Ops), len(f.sent), f.weight)
		}
		config.Version.Raise(version.This.Newest)
	}
}
