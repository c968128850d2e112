package partition

import (
	"context"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
	"github.com/heatsink-kv/heatsink/partition/internal/maintenance"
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
}

// run keeps one entry of writes under way. Whatever arrives meanwhile makes up the next entry, so
// entries grow with the load.
func (w *writer) run() {
	defer w.queue.close()
	var pacer syncx.Pacer
	for {
		select {
		case <-w.ctx.Done():
			return
		case leading := <-w.group.LeaderChanges():
			if w.group.LeaderChanged(leading, w.proposer.proposeEmpty) {
				w.saltNews.Raise()
			}
		case <-w.queue.ready:
			if w.proposer.turn.Acquire(w.ctx, 1) == nil {
				began := w.config.Clock.Uptime()
				writes, bytes := w.proposeWrites()
				w.proposer.turn.Release(1)
				if writes > 1 { // a lone writer has nobody to wait for
					time.Sleep(pacer.Rest(w.config.Clock.Uptime() - began))
				}
				w.holdBack(bytes)
			}
		}
	}
}

func (w *writer) proposeWrites() (writes int, bytes int64) {
	requests, bytes := w.queue.take(entryBytes)
	if len(requests) == 0 {
		return 0, 0
	}
	if !w.group.Leading() || !w.group.HasQuorum() {
		answerAll(requests, misrouted)
		return 0, 0
	}
	growth := w.newGrowthMeter()
	defer growth.settle()
	if requests = w.withinLimits(w.withoutGrowth(requests), growth); len(requests) == 0 {
		return 0, 0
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
			request.done(&outcome.results[i])
		}
	}
	return len(requests), bytes
}

// noteRequestIDs tells the size estimator of the rows that writes with request ids may have added, so
// that the partition is counted again.
func (w *writer) noteRequestIDs(requests []request) {
	for _, q := range requests {
		if q.op.RequestId != "" {
			w.sizes.Wrote(maintenance.RequestBytes(storage.Request{Address: q.at.Address, ID: q.op.RequestId}))
		}
	}
}

func (w *writer) proposeSweep(sweep *peerpb.Sweep) bool {
	ctx, cancel := context.WithTimeout(w.ctx, maintenance.SweepInterval)
	defer cancel()
	if w.proposer.turn.Acquire(ctx, 1) != nil {
		return false
	}
	defer w.proposer.turn.Release(1)
	growth := w.newGrowthMeter()
	growth.watchSweep(sweep)
	defer growth.settle()
	_, err := w.proposer.propose(ctx, &peerpb.Command{Change: &peerpb.Command_Sweep{Sweep: sweep}})
	if err != nil {
		w.tallies.forget() // it may yet apply, unmeasured
	}
	for _, key := range sweep.Requests { // so that the partition is counted again
		w.sizes.Wrote(maintenance.RequestBytes(storage.Request{Address: keyspace.Address(key.Address), ID: string(key.Id)}))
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
	if behind {
		syncx.Sleep(w.ctx, time.Duration(bytes)*time.Second/heldBytesPerSecond)
	}
}
