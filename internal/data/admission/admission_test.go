package admission

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/quota"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// These tests run in synctest's virtual time.

var served = new(pb.Result)

// fleet is some admitters that reach each other in a millisecond.
type fleet struct {
	nodes   []*Admitter
	cpuWait atomic.Int64
	// cut makes draws fail, although all nodes seem to be up.
	cut atomic.Bool
}

func newFleet(t *testing.T, size int, limits ...*pb.Limit) *fleet {
	f := &fleet{nodes: make([]*Admitter, size)}
	for i := range f.nodes {
		f.nodes[i] = New(Config{
			Node: keyspace.NodeID(i + 1), Peers: fleetPeers{f, keyspace.NodeID(i + 1)}, Now: time.Now, QueueBytes: 32 << 20,
			Stored:  func(*quota.Account) []*peerpb.StoredRange { return nil },
			CPUWait: func() time.Duration { return time.Duration(f.cpuWait.Load()) },
		})
		f.nodes[i].SetLimits(limits)
		t.Cleanup(f.nodes[i].Close)
	}
	return f
}

type fleetPeers struct {
	*fleet
	self keyspace.NodeID
}

func (p fleetPeers) Live() (live []keyspace.NodeID) {
	for i := range len(p.nodes) {
		live = append(live, keyspace.NodeID(i+1))
	}
	return live
}

func (p fleetPeers) Draw(_ context.Context, owner keyspace.NodeID, request *peerpb.DrawRequest) (*peerpb.DrawResponse, error) {
	if time.Sleep(time.Millisecond); p.cut.Load() {
		return nil, errors.New("cut off")
	}
	return p.nodes[owner-1].Draw(p.self, request), nil
}

func read(tenant, caller, key string) Request {
	return Request{Op: &peerpb.Op{Kind: pb.Kind_KIND_GET, Tenant: tenant, Key: []byte(key)}, Caller: caller}
}

func write(tenant, caller, key string, valueBytes int) Request {
	return Request{Op: &peerpb.Op{Kind: pb.Kind_KIND_PUT, Tenant: tenant, Key: []byte(key), Value: make([]byte, valueBytes)}, Caller: caller}
}

func instantly() *pb.Result { return served }

// call takes an operation through an admitter as the gateway does, and returns its result.
func call(a *Admitter, r Request, serve func() *pb.Result) *pb.Result {
	pass, refusal, mustWait := a.Enter(r)
	if mustWait {
		decided := make(chan *pb.Result, 1)
		a.Wait(r, pass, func(final Pass, refusal *pb.Result) {
			pass = final
			decided <- refusal
		})
		refusal = <-decided
	}
	if refusal != nil {
		return refusal
	}
	result := serve()
	a.Leave(r, pass, result)
	return result
}

// serverOf serves so many operations a second, in the order in which they come.
func serverOf(perSecond int) func() *pb.Result {
	var mu sync.Mutex
	var freeAt time.Time
	return func() *pb.Result {
		mu.Lock()
		done := time.Now().Add(max(0, time.Until(freeAt)) + time.Second/time.Duration(perSecond))
		freeAt = done
		mu.Unlock()
		time.Sleep(time.Until(done))
		return served
	}
}

// outcomes is what became of one party's calls.
type outcomes struct {
	mu                sync.Mutex
	admitted, refused int
	// slowest is of the admitted calls.
	slowest time.Duration
	refusal *pb.Result
}

func (o *outcomes) note(do func() *pb.Result) *pb.Result {
	began := time.Now()
	result := do()
	o.mu.Lock()
	defer o.mu.Unlock()
	if result.Code == pb.Code_CODE_OK {
		o.admitted, o.slowest = o.admitted+1, max(o.slowest, time.Since(began))
	} else {
		o.refused, o.refusal = o.refused+1, result
	}
	return result
}

// load is calls that go on until some time.
type load struct {
	sync.WaitGroup
	until time.Time
}

func loadFor(d time.Duration) *load { return &load{until: time.Now().Add(d)} }

// paced starts calls at a rate, whatever becomes of them.
func (l *load) paced(perSecond int, do func(n int) *pb.Result) *outcomes {
	o := new(outcomes)
	l.Go(func() {
		for n := 0; time.Now().Before(l.until); n++ {
			l.Go(func() { o.note(func() *pb.Result { return do(n) }) })
			time.Sleep(time.Second / time.Duration(perSecond))
		}
	})
	return o
}

// callers each make one call after another, and wait as long as a refusal asks.
func (l *load) callers(count int, do func(n int) *pb.Result) *outcomes {
	o := new(outcomes)
	for caller := range count {
		l.Go(func() {
			for n := caller; time.Now().Before(l.until); n += count {
				result := o.note(func() *pb.Result { return do(n) })
				time.Sleep(time.Duration(result.RetryAfter) + time.Millisecond)
			}
		})
	}
	return o
}

func wantNear(t *testing.T, what string, got, want int, tolerance float64) {
	t.Helper()
	if off := float64(got)/float64(want) - 1; off < -tolerance || off > tolerance {
		t.Errorf("%s: %d; want %d ± %.0f%%", what, got, want, 100*tolerance)
	}
}
