package txn

import (
	"errors"
	"sync"
	"testing"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type noPeers struct{}

func (noPeers) Conn(keyspace.NodeID) (grpc.ClientConnInterface, error) {
	return nil, errors.New("there is no such node")
}
func (noPeers) Forward(keyspace.NodeID, *peerpb.Op, func(*pb.Result)) bool { return false }
func (noPeers) Alive(keyspace.NodeID) bool                                 { return false }
func (noPeers) Addresses() map[keyspace.NodeID]string                      { return nil }

func address(key string) keyspace.Address { return keyspace.Encode("t", 0, []byte(key)) }

// scripted returns a coordinator whose steps are answered by a function, one at a time. Nil is no answer.
func scripted(t *testing.T, answer func(*peerpb.Op) *pb.Result) *Coordinator {
	var mu sync.Mutex
	return withAttempt(t, func(op *peerpb.Op, done func(*pb.Result)) {
		mu.Lock()
		result := answer(op)
		mu.Unlock()
		if result != nil {
			done(result)
		}
	})
}

// withAttempt returns a coordinator that knows of two partitions, which meet at the key "m".
func withAttempt(t *testing.T, attempt route.Attempt) *Coordinator {
	n := &node{Config: Config{Attempt: attempt, Clock: clock.New(nil), Reached: func(string) {}}, tasks: syncx.NewTasks()}
	n.Router = route.New(route.Config{Self: 1, Peers: noPeers{}, Clock: n.Clock})
	n.Router.SetLocal(nil, n.Attempt, route.NewHotKeys(route.HotKeysConfig{Now: n.Clock.Now}))
	n.Router.Learn(
		keyspace.Route{Descriptor: keyspace.Descriptor{ID: 2, Epoch: 1, Range: keyspace.Range{Start: keyspace.UserRange.Start, End: address("m")}}},
		keyspace.Route{Descriptor: keyspace.Descriptor{ID: 3, Epoch: 1, Range: keyspace.Range{Start: address("m"), End: keyspace.UserRange.End}}},
	)
	c := &Coordinator{node: n, finisher: newFinisher(n)}
	t.Cleanup(n.Router.Close)
	t.Cleanup(c.Close)
	return c
}

// txnOf returns a transaction that makes one kind of call on each key. The first key decides.
func txnOf(kind pb.Kind, keys ...string) *peerpb.Op {
	var calls []*peerpb.Op
	for _, key := range keys {
		calls = append(calls, &peerpb.Op{Kind: kind, Key: []byte(key)})
	}
	op := operation.NewTxn("t", calls)
	op.Key = calls[0].Key
	return op
}

func coordinate(c *Coordinator, op *peerpb.Op) *pb.Result {
	results := make(chan *pb.Result, 1)
	c.Coordinate(op, func(result *pb.Result) { results <- result })
	return <-results
}

// found answers a step with a version for each of its calls.
func found(op *peerpb.Op, version uint64) *pb.Result {
	result := new(pb.Result)
	for range op.Calls {
		result.Results = append(result.Results, &pb.Result{Found: true, Version: version})
	}
	return result
}
