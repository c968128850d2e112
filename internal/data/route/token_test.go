package route

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// tokenNode is a network of one slow node, which takes any secret but "wrong".
type tokenNode struct {
	network
	token    *rpc.TokenSource
	received atomic.Int64

	mu sync.Mutex
	// streams counts the open streams of each secret.
	streams map[string]int
}

func (*tokenNode) alive(keyspace.NodeID) bool { return true }
func (*tokenNode) heard(time.Time)            {}
func (*tokenNode) close()                     {}

func (n *tokenNode) count(secret string, streams int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.streams[secret] += streams; n.streams[secret] == 0 {
		delete(n.streams, secret)
	}
}

func (n *tokenNode) open(ctx context.Context, _ keyspace.NodeID) (opStream, error) {
	secret := n.token.Secret()
	if secret == "wrong" {
		return nil, status.Error(codes.Unauthenticated, "no such token")
	}
	n.count(secret, 1)
	context.AfterFunc(ctx, func() { n.count(secret, -1) })
	return &tokenStream{ctx: ctx, node: n, replies: make(chan *pb.StreamResponse, 64)}, nil
}

type tokenStream struct {
	grpc.ClientStream
	ctx     context.Context
	node    *tokenNode
	next    uint64
	replies chan *pb.StreamResponse
}

func (s *tokenStream) Send(batch *peerpb.OpBatch) error {
	reply := new(pb.StreamResponse)
	for range batch.Ops {
		reply.Ids, reply.Results = append(reply.Ids, s.next), append(reply.Results, new(pb.Result))
		s.next++
	}
	s.node.received.Add(int64(len(batch.Ops)))
	time.AfterFunc(3*tickInterval, func() { s.replies <- reply })
	return nil
}

func (s *tokenStream) Recv() (*pb.StreamResponse, error) {
	select {
	case reply := <-s.replies:
		return reply, nil
	case <-s.ctx.Done():
		return nil, s.ctx.Err()
	}
}

func TestLinksMoveToANewSecretWithoutLosingOrRepeatingAnOperation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var secret atomic.Pointer[string]
		secret.Store(new("first"))
		token, err := rpc.NewTokenSource(t.Context(), func(context.Context) (string, error) { return *secret.Load(), nil })
		if err != nil {
			t.Fatal(err)
		}
		node := &tokenNode{token: token, streams: map[string]int{}}
		r := newRouter(node, 0)
		defer r.Close()
		r.links.token = token
		r.life.workers.Go(r.links.followToken)

		load, stop := context.WithCancel(t.Context())
		var sent, succeeded atomic.Int64
		var senders, unanswered sync.WaitGroup
		for range 4 {
			senders.Go(func() {
				for syncx.Sleep(load, tickInterval/5) {
					sent.Add(1)
					unanswered.Add(1)
					r.links.send(1, call{op: put(), done: func(result *pb.Result) {
						if result.Code == pb.Code_CODE_OK {
							succeeded.Add(1)
						}
						unanswered.Done()
					}})
				}
			})
		}
		for _, step := range []struct{ given, used string }{{"first", "first"}, {"wrong", "first"}, {"second", "second"}, {"third", "third"}} {
			secret.Store(&step.given)
			time.Sleep(10 * time.Second)
			node.mu.Lock()
			if !maps.Equal(node.streams, map[string]int{step.used: 1}) {
				t.Errorf("after the secret has become %q, the open streams are %v", step.given, node.streams)
			}
			node.mu.Unlock()
		}
		stop()
		senders.Wait()
		unanswered.Wait()
		if succeeded.Load() != sent.Load() || node.received.Load() != sent.Load() {
			t.Errorf("of %d operations, the node received %d, and %d succeeded", sent.Load(), node.received.Load(), succeeded.Load())
		}
	})
}
