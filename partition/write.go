package partition

import (
	"context"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
	"github.com/heatsink-kv/heatsink/partition/internal/maintenance"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

const (
	// An entry takes waiting writes until it has this many bytes.
	entryBytes = 512 << 10
	// heldBytesPerSecond is the rate that writers are held to while a follower or a split is behind.
	heldBytesPerSecond = 2 << 20
)

// writer batches a leader's writes into entries, and refuses those that there is no room for.
type writer struct {
	*core
	queue    *queue
	proposer *proposer
	sizes    *maintenance.SizeEstimator
	tallies  *tallies
	locks    *locks

	// These belong to the goroutine of run. overlapping waits for the entries that it has left under way.
	pacer       syncx.Pacer
	overlapping sync.WaitGroup
}

// run proposes entries until the replica stops.
func (w *writer) run() {
	defer w.queue.close()
	defer w.overlapping.Wait()
	for {
		select {
		case <-w.ctx.Done():
			return
		case leading := <-w.group.LeaderChanges():
			if leading {
				w.elections.Add(1)
			}
			if w.group.LeaderChanged(leading, w.proposer.proposeEmpty) {
				w.saltNews.Raise()
			}
		case <-w.queue.ready:
			if gap := w.group.EntrySpacing(); gap == 0 || !w.beginEntry(gap) {
				w.commitEntry()
			}
		}
	}
}

// commitEntry proposes the waiting writes, and waits for their outcome. Whatever arrives meanwhile
// makes up the next entry, so entries grow with the load.
func (w *writer) commitEntry() {
	if !w.proposer.turn.Take(w.ctx) {
		return
	}
	began, growth := w.config.Clock.Uptime(), w.newGrowthMeter()
	requests, bytes := w.takeWrites(growth)
	w.proposeWrites(requests)
	growth.settle()
	w.proposer.turn.Give()
	if len(requests) > 1 { // a lone writer has nobody to wait for
		time.Sleep(w.pacer.Rest(w.config.Clock.Uptime() - began))
	}
	w.holdBack(bytes)
}

// beginEntry proposes the waiting writes beside the entries that are under way, and returns after gap.
// While any tenant has a storage limit it only reports false, since each entry's growth must then be
// measured by itself.
func (w *writer) beginEntry(gap time.Duration) bool {
	turn := w.proposer.turn
	if !turn.TakeShare(w.ctx) {
		return false
	}
	if w.quotas.Load().Any() {
		turn.GiveShare()
		return false
	}
	requests, bytes := w.takeWrites(nil)
	w.overlapping.Go(func() {
		defer turn.GiveShare()
		w.proposeWrites(requests)
	})
	syncx.Sleep(w.ctx, gap)
	w.holdBack(bytes)
	return true
}

// takeWrites returns the writes for one entry, and answers those that it refuses.
func (w *writer) takeWrites(growth *growthMeter) (requests []request, bytes int64) {
	if requests, bytes = w.queue.take(entryBytes); !w.group.Leading() || !w.group.HasQuorum() {
		answerAll(requests, misrouted)
		return nil, 0
	}
	if requests = w.withinLimits(w.withoutGrowth(w.locks.withoutBlocked(requests)), growth); len(requests) == 0 {
		return nil, 0
	}
	return requests, bytes
}

// proposeWrites commits some writes as one entry, and answers them.
func (w *writer) proposeWrites(requests []request) {
	if len(requests) == 0 {
		return
	}
	defer w.noteRequestIDs(requests)
	ops := make([]*peerpb.Op, len(requests))
	for i, request := range requests {
		ops[i] = request.op
	}
	switch outcome, err := w.proposer.propose(w.disk.whileWorking(), new(peerpb.Command), ops...); {
	case consensus.NotProposed(err):
		answerAll(requests, misrouted)
	case err != nil || len(outcome.results) != len(requests):
		w.tallies.forget() // it may yet apply, unmeasured
		answerAll(requests, undecided)
	default:
		for i, request := range requests {
			if result := &outcome.results[i]; result.Code == pb.Code_CODE_LOCKED && !request.waited {
				w.locks.wait(request)
			} else {
				request.done(result)
			}
		}
	}
}

// noteRequestIDs tells the size estimator of the rows that writes with request ids may have added, so
// that the partition is counted again.
func (w *writer) noteRequestIDs(requests []request) {
	for _, q := range requests {
		if q.op.RequestId != "" {
			w.sizes.Wrote(maintenance.RequestBytes(storage.Request{Address: q.at.Address, ID: q.op.RequestId}, nil))
		} else if request := q.op.Step.GetRequest(); request != nil {
			w.sizes.Wrote(maintenance.RequestBytes(storage.Request{Address: keyspace.Address(request.Address), ID: request.Id}, nil))
		}
	}
}

func (w *writer) proposeSweep(sweep *peerpb.Sweep) bool {
	ctx, cancel := context.WithTimeout(w.ctx, maintenance.SweepInterval)
	defer cancel()
	if !w.proposer.turn.Take(ctx) {
		return false
	}
	defer w.proposer.turn.Give()
	growth := w.newGrowthMeter()
	growth.watchSweep(sweep)
	defer growth.settle()
	_, err := w.proposer.propose(ctx, &peerpb.Command{Change: &peerpb.Command_Sweep{Sweep: sweep}})
	if err != nil {
		w.tallies.forget() // it may yet apply, unmeasured
	}
	for _, key := range sweep.Requests { // so that the partition is counted again
		w.sizes.Wrote(maintenance.RequestBytes(storage.Request{Address: keyspace.Address(key.Address), ID: string(key.Id)}, nil))
	}
	return err == nil && w.state.Load().Frozen == nil
}

// newGrowthMeter returns nil if no tenant has a storage limit.
func (w *writer) newGrowthMeter() *growthMeter {
	if quotas := w.quotas.Load(); quotas.Any() {
		return &growthMeter{core: w.core, tallies: w.tallies, writes: w.queue, quotas: quotas}
	}
	return nil
}

// holdBack applies backpressure while the partition grows faster than it is split, or its log grows
// faster than a follower takes a snapshot.
func (w *writer) holdBack(bytes int64) {
	tuning := w.tuning.Load()
	count := w.sizes.Current()
	behind := count != nil && count.Middle != "" && count.SizeBytes > 2*tuning.SplitBytes && w.id != keyspace.SystemPartition
	if !behind && w.group.Log.Bytes() > tuning.logLimits().HeldBytes()/2 {
		_, behind = w.group.Followers.HeldIndex()
	}
	if behind && bytes > 0 {
		syncx.Sleep(w.ctx, time.Duration(bytes)*time.Second/heldBytesPerSecond)
	}
}
