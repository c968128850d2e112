// Package traffic sends the workloads of a chaos run and records every call. The
// load is paced and open-loop, so calls keep arriving at a node that hangs; a call
// is left out when too many are in flight.
package traffic

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/chaos/internal/proxy"
	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// Clients is the number of Go clients.
	Clients = 2
	// callTimeout outlasts a pause, so that a resumed node finds callers waiting.
	callTimeout = 4 * time.Second
)

// Config says where traffic goes.
type Config struct {
	Seed uint64
	// Slowdown divides the pace of every workload. 0 means 1.
	Slowdown int
	// Now is the time since the run began.
	Now func() time.Duration
	// Addresses returns those of the nodes in service.
	Addresses func() []string
	// Bucketed reports whether the cluster is known to have bucketed keys under a prefix.
	Bucketed func(prefix string) bool
	// Network carries all calls, so that faults can hit them.
	Network *proxy.Network
	// RESPAddresses returns where the nodes in service take Redis clients, as the network knows them.
	RESPAddresses func() []string
	// Active is the cluster's active version. The workloads that need a later one are left out.
	Active version.Protocol
}

// Traffic is all workloads together.
type Traffic struct {
	now       func() time.Duration
	slowdown  int
	random    *rand.Rand
	clients   []goClient
	plain     *plainGRPC
	batched   *batched
	workloads []workload
	serial    atomic.Uint64
	// The operator's commands and the faults take their keys from these workloads.
	registers, saltable *pool
	surges              *surges
	// names are those of the workloads. transacted is nil without transactions.
	names      []history.Workload
	transacted []transacting
	watchers   *watchers
	backups    *backups
	// setsExpiry is set if a put may keep its key's expiry. Every node then knows PutRequest's expire_time too.
	setsExpiry bool

	mu    sync.Mutex
	calls []history.Call
}

type workload interface {
	// run sends calls until ctx ends, and waits for them.
	run(ctx context.Context)
	// lastReadings returns the calls that show what has become of all its writes.
	lastReadings() []history.Request
}

// transacting is a workload of transactions.
type transacting interface {
	workload
	// newest returns transactions that each read all of a recent bank, sale or group.
	newest() []history.Request
}

// sender makes a call in one way: through a Go client, as a plain gRPC call, in a batch, or over RESP.
type sender interface {
	// send fills in all of the call but its times and its request.
	send(ctx context.Context, call *history.Call)
}

// Workloads lists what Run sends.
func (t *Traffic) Workloads() []history.Workload { return t.names }

// Party returns what a client is called at the proxy.
func Party(client history.ClientID) proxy.Party { return proxy.Party(fmt.Sprintf("client-%d", client)) }

// Connect opens the clients.
func Connect(ctx context.Context, config Config) (*Traffic, error) {
	t := &Traffic{now: config.Now, slowdown: max(1, config.Slowdown), random: rand.New(&lockedSource{source: rand.NewPCG(config.Seed, 1)})}
	t.plain = &plainGRPC{addresses: config.Addresses, conns: config.Network.Conns(Party(0)), random: t.random}
	t.batched, t.setsExpiry = &batched{plain: t.plain}, config.Active >= version.PutExpiry
	for id := history.ClientID(1); id <= Clients; id++ {
		c, err := client.Dial(ctx, config.Addresses(), client.WithName(clientName(id)),
			client.WithDialOptions(grpc.WithContextDialer(config.Network.Dialer(Party(id)))))
		if err != nil {
			t.Close()
			return nil, err
		}
		t.clients = append(t.clients, goClient{id: id, client: c})
	}
	t.registers, t.saltable, t.surges = newRegisters(t), newSaltable(t), &surges{Traffic: t, bucketed: config.Bucketed}
	t.backups = &backups{Traffic: t}
	t.workloads = []workload{t.registers, newCounters(t), t.saltable, t.surges, &set{Traffic: t}, &hot{Traffic: t}, &expiry{Traffic: t}, &twins{Traffic: t}, t.backups}
	t.names = []history.Workload{history.Register, history.Counter, history.Set, history.Sequence, history.Hot, history.Expiry, history.Twin}
	if config.Active >= version.Transactions {
		t.transacted = []transacting{&transfers{Traffic: t}, &checkouts{Traffic: t}, &groups{Traffic: t, name: history.Group}}
		t.names = append(t.names, history.Transfer, history.Checkout, history.Group)
	}
	if config.Active >= version.Redis {
		t.transacted = append(t.transacted, &redis{groups: &groups{Traffic: t, name: history.Redis}, addresses: config.RESPAddresses, dial: config.Network.Dialer(Party(0))})
		t.names = append(t.names, history.Redis)
	}
	if t.watchers = (&watchers{Traffic: t}); config.Active >= version.Watch {
		t.workloads, t.names = append(t.workloads, t.watchers), append(t.names, history.Watch)
	}
	for _, w := range t.transacted {
		t.workloads = append(t.workloads, w)
	}
	return t, nil
}

// Close closes the clients.
func (t *Traffic) Close() {
	for _, c := range t.clients {
		_ = c.client.Close()
	}
	t.plain.conns.Close()
}

// Run sends all workloads until ctx ends, and waits for the calls in flight.
func (t *Traffic) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, w := range t.workloads {
		running.Go(func() { w.run(ctx) })
	}
	running.Wait()
}

// ReadBack reads all that Run wrote, brings each watcher's copy up to date, and restores a backup. It returns how many of
// those readings had no answer by the time that ctx ended.
func (t *Traffic) ReadBack(ctx context.Context) int {
	var unread atomic.Int64
	var readers errgroup.Group
	readers.SetLimit(16)
	keepTrying := func(read func(context.Context) bool) {
		readers.Go(func() error {
			for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
				if read(ctx) {
					return nil
				}
			}
			unread.Add(1)
			return nil
		})
	}
	for _, w := range t.workloads {
		for _, request := range w.lastReadings() {
			keepTrying(func(ctx context.Context) bool { return t.do(ctx, t.anySender(), request).Outcome == history.Done })
		}
	}
	for _, w := range t.watchers.all {
		keepTrying(w.finish)
	}
	keepTrying(t.backups.finish)
	_ = readers.Wait()
	return int(unread.Load())
}

// Count returns the number of calls that have ended.
func (t *Traffic) Count() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.calls)
}

// Calls returns the calls that have ended, in the order of their starts.
func (t *Traffic) Calls() []history.Call {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.SortedFunc(slices.Values(t.calls), func(a, b history.Call) int { return cmp.Compare(a.Start, b.Start) })
}

// Watchers returns what each watcher was told. Neither Run nor ReadBack may be under way.
func (t *Traffic) Watchers() []history.Watcher {
	return slicex.Map(t.watchers.all, func(w *watcher) history.Watcher { return w.record })
}

// SplitPoint returns a place that has some of the traffic on each side of it: among
// ordinary keys, a counter's stripes or a sequence, be that bucketed or not.
func (t *Traffic) SplitPoint() *pb.SplitPartitionRequest {
	tenant, lane := pick(t.random, tenants), uint32(0)
	key := pick(t.random, []string{t.newKey("register"), t.newKey("counter"), t.setKey(), t.twinKey()})
	if tenant == hashedTenant {
		lane = 1 + t.random.Uint32N(hashedLanes)
	}
	switch t.random.IntN(6) {
	case 0:
		tenant, lane, key = laneTenant, uint32(keyspace.FirstStripe)+t.random.Uint32N(2), t.newKey("counter")
	case 1:
		_, sequence := t.surges.latest(0)
		tenant, lane, key = laneTenant, t.random.Uint32N(4), t.unique(sequence.key(sequence.written))
	}
	return &pb.SplitPartitionRequest{Tenant: tenant, Lane: lane, Key: []byte(key)}
}

// do makes one call and records it.
func (t *Traffic) do(ctx context.Context, via sender, request history.Request) history.Reply {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	call := history.Call{Request: request, Start: t.now()}
	via.send(ctx, &call)
	call.End = t.now()
	if call.Reply.Outcome == history.Done && len(call.Reply.Results) != len(request.Calls) {
		call.Reply = history.Reply{Outcome: history.Refused, Reason: history.Invalid, Error: "a transaction got more or fewer results than it had calls"}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.calls = append(t.calls, call)
	return call.Reply
}

// write sends a write, with a request_id half of the time. It repeats such a write through any
// sender if its outcome is unknown, and sometimes even if it is known.
func (t *Traffic) write(ctx context.Context, request history.Request) history.Reply {
	if t.chance(0.5) {
		return t.do(ctx, t.anySender(), request)
	}
	request.RequestID = t.unique("request")
	reply := t.do(ctx, t.anySender(), request)
	if reply.Answered() && t.chance(0.2) {
		t.do(ctx, t.anySender(), request)
	}
	for attempt := 0; attempt < 2 && reply.Outcome == history.Unknown && ctx.Err() == nil; attempt++ {
		time.Sleep(200 * time.Millisecond)
		if again := t.do(ctx, t.anySender(), request); again.Answered() {
			reply = again
		}
	}
	return reply
}

func (t *Traffic) anySender() sender {
	if i := t.random.IntN(Clients + 1); i < Clients {
		return t.clients[i]
	}
	return pick(t.random, []sender{t.plain, t.batched})
}
