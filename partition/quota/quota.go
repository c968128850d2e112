// Package quota holds tenants to their storage limits, without the controller.
//
// The leader of a partition knows exactly how much a limited tenant has in it, and how much each
// write adds. A node lets the partitions that it leads grow by a small allowance, and before that
// is spent it asks all nodes for the tenant's size. It gets a new allowance only while the sum is
// below the limit. So a tenant passes its limit by no more than one allowance and one write for
// each node, however fast it writes.
package quota

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// A round asks every node about this many tenants at most, and is followed by a pause.
	roundTenants = 256
	roundPause   = 5 * time.Millisecond
	roundTimeout = 500 * time.Millisecond
	// recheckInterval is how often a tenant that the controller has marked as full is asked about.
	recheckInterval = time.Second
)

// Peers is the cluster's members.
type Peers interface {
	// Live returns the members that are up, this one included.
	Live() []keyspace.NodeID
	Draw(context.Context, keyspace.NodeID, *peerpb.DrawRequest) (*peerpb.DrawResponse, error)
}

// Config connects the quotas to their node.
type Config struct {
	Node  keyspace.NodeID
	Peers Peers
	// Stored returns what a tenant has in the partitions that this node leads. It marks
	// those that are yet to be counted.
	Stored func(*Account) []*peerpb.StoredRange
	// WaitingBytes bounds the weight of the writes that wait for a round.
	WaitingBytes int64
}

// ControllerCount returns the controller's last count of a tenant, if this node has a complete one.
type ControllerCount func(keyspace.Tenant) (sizeBytes int64, known bool)

// Limit is one tenant's storage limit.
type Limit struct {
	Bytes int64
	// MarkedFull says that the controller has found the limit to be reached.
	MarkedFull bool
	// Refusal answers a write for which there is no room.
	Refusal *pb.Result
}

// Quotas is the accounts of all tenants that have a storage limit. It is safe for concurrent use.
type Quotas struct {
	config          Config
	accounts        atomic.Pointer[map[keyspace.Tenant]*Account] // never changed in place
	wake            syncx.Signal
	controllerCount atomic.Pointer[ControllerCount]
	// waitingBytes is the sum of the accounts' own.
	waitingBytes atomic.Int64

	mu  sync.Mutex // no other lock is taken under it
	due []*Account // in the order of their turns, each once
}

// New returns quotas with no limits. Writes wait for Run.
func New(config Config) *Quotas {
	q := &Quotas{config: config, wake: syncx.NewSignal()}
	q.accounts.Store(new(map[keyspace.Tenant]*Account))
	q.SetControllerCount(func(keyspace.Tenant) (int64, bool) { return 0, false })
	return q
}

// SetControllerCount has the node's reports carry the controller's counts.
func (q *Quotas) SetControllerCount(controllerCount ControllerCount) {
	q.controllerCount.Store(&controllerCount)
}

// Set replaces the limits. Calls must not overlap.
func (q *Quotas) Set(limits map[keyspace.Tenant]Limit) {
	next := map[keyspace.Tenant]*Account{}
	for tenant, limit := range limits {
		if next[tenant] = q.Of(tenant); next[tenant] == nil {
			next[tenant] = &Account{tenant: tenant, quotas: q}
		}
		next[tenant].setLimit(limit)
	}
	for tenant, old := range *q.accounts.Swap(&next) {
		if next[tenant] == nil {
			old.close()
		}
	}
}

// Any reports whether any tenant has a limit. Nil quotas have none.
func (q *Quotas) Any() bool { return q != nil && len(*q.accounts.Load()) > 0 }

// Of returns a tenant's account, or nil if it has no limit.
func (q *Quotas) Of(tenant keyspace.Tenant) *Account { return (*q.accounts.Load())[tenant] }

// Report answers another node's round.
func (q *Quotas) Report(tenants []string) (reports []*peerpb.StorageReport) {
	for _, tenant := range tenants {
		if a := q.Of(keyspace.Tenant(tenant)); a != nil {
			report := &peerpb.StorageReport{Tenant: tenant, Ranges: q.config.Stored(a)}
			if sizeBytes, known := (*q.controllerCount.Load())(a.tenant); known {
				report.ControllerBytes = &sizeBytes
			}
			reports = append(reports, report)
		}
	}
	return reports
}

// Run makes rounds until the context ends. Then it lets go of the writes that wait.
func (q *Quotas) Run(ctx context.Context) {
	recheck := time.NewTicker(recheckInterval)
	defer recheck.Stop()
	for {
		select {
		case <-q.wake:
		case <-recheck.C:
			for _, a := range *q.accounts.Load() {
				a.recheck()
			}
		case <-ctx.Done():
			for _, a := range *q.accounts.Load() {
				a.close()
			}
			return
		}
		for due := q.takeDue(); len(due) > 0 && ctx.Err() == nil; due = q.takeDue() {
			q.round(ctx, due)
			syncx.Sleep(ctx, roundPause)
		}
	}
}

func (q *Quotas) enqueue(a *Account) {
	q.mu.Lock()
	q.due = append(q.due, a)
	q.mu.Unlock()
	q.wake.Raise()
}

func (q *Quotas) takeDue() []*Account {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := min(len(q.due), roundTenants)
	due := q.due[:n:n]
	q.due = q.due[n:]
	return due
}

// round asks all live nodes what they have of some tenants.
func (q *Quotas) round(ctx context.Context, accounts []*Account) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	request, grownBefore := new(peerpb.DrawRequest), make([]int64, len(accounts))
	for i, a := range accounts {
		request.StorageOf, grownBefore[i] = append(request.StorageOf, string(a.tenant)), a.growth()
	}
	live := q.config.Peers.Live()
	answers := make([]*peerpb.DrawResponse, len(live))
	var asking sync.WaitGroup
	for i, node := range live {
		asking.Go(func() { answers[i] = q.ask(ctx, node, request) })
	}
	asking.Wait()

	reports, answered := map[keyspace.Tenant][]*peerpb.StorageReport{}, 0
	for _, answer := range answers {
		if answer != nil {
			answered++
		}
		for _, report := range answer.GetStorage() {
			tenant := keyspace.Tenant(report.GetTenant())
			reports[tenant] = append(reports[tenant], report)
		}
	}
	for i, a := range accounts {
		a.endRound(grownBefore[i], roundResult{reports: reports[a.tenant], asked: len(live), answered: answered})
	}
}

// ask returns nil if the node does not answer.
func (q *Quotas) ask(ctx context.Context, node keyspace.NodeID, request *peerpb.DrawRequest) *peerpb.DrawResponse {
	if node == q.config.Node {
		return &peerpb.DrawResponse{Storage: q.Report(request.StorageOf)}
	}
	response, _ := q.config.Peers.Draw(ctx, node, request)
	return response
}
