package partition

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
	"github.com/heatsink-kv/heatsink/partition/internal/maintenance"
)

// An empty replica that nobody calls for this long leaves memory. Its vote stays on disk.
const emptyLife = time.Minute

// ticker starts whatever a replica is due for. It looks several times a second at those that are at
// work or have no leader.
type ticker struct {
	*topology
	// wake brings the next tick forward.
	wake syncx.Signal
}

func (t ticker) run() {
	ticks := time.NewTimer(consensus.TickInterval)
	defer ticks.Stop()
	var replicas rota[struct{}]
	for {
		t.disk.check()
		replicas.visit(t.shared, t.tick)
		ticks.Reset(syncx.UntilBeat(consensus.TickInterval))
		select {
		case <-ticks.C:
		case <-t.wake:
		case <-t.tasks.Context().Done():
			return
		}
	}
}

func (t ticker) tick(r *Replica, _ *struct{}) (rest time.Duration) {
	secure := r.group.Elections.CheckQuorum()
	switch trust := r.group.Heartbeats.TrustLeft(); {
	case r.quarantined.Load(), !t.config.Transport.Introduced():
	case t.disk.stalled():
		r.writer.queue.drain()
	case r.group.Leading():
		r.changer.merger.resume()
		return restIf(secure && r.group.Idle() && r.state.Load().Merging == nil)
	case trust > 0:
		return trust
	case r.empty():
		if r.group.Heartbeats.Leaderless() > emptyLife {
			t.unload(r)
		}
	default:
		r.group.Elections.PollIfDue()
	}
	r.group.NoteChange() // a leader may have been lost by the mere passing of time
	return 0
}

// maintainer runs the maintenance of all replicas. Each of its jobs has one goroutine.
type maintainer struct{ *topology }

func (m maintainer) start() {
	var logs, sizes rota[struct{}]
	var pacer maintenance.CountPacer
	m.tasks.Every(maintenance.TruncateInterval, func() { m.truncateLogs(&logs) })
	m.tasks.Every(maintenance.CountInterval, func() { m.count(&sizes, &pacer) })
	m.tasks.Every(feedTrimInterval, m.trimFeeds)
	m.tasks.Spawn(m.sweep)
	m.tasks.Spawn(func() { m.reclaimer.run(m.tasks.Context(), m.config.Store.Reclaim) })
}

func (m maintainer) count(replicas *rota[struct{}], pacer *maintenance.CountPacer) {
	replicas.visit(m.shared, func(r *Replica, _ *struct{}) time.Duration {
		before := r.sizes.Current()
		pacer.CountIfDue(r.ctx, r.sizes, m.tuning.Load().SplitBytes)
		if after := r.sizes.Current(); after != before {
			if r.group.NoteChange(); before == nil {
				m.news.Raise()
			}
		}
		return restIf(r.sizes.Idle())
	})
}

// sweep gives each replica a turn, and rests. While any has a backlog, it rests only as long as it has worked.
func (m maintainer) sweep() {
	var replicas rota[struct{}]
	for rest := maintenance.SweepInterval; syncx.Sleep(m.tasks.Context(), rest); {
		began, backlog := time.Now(), false
		replicas.visit(m.shared, func(r *Replica, _ *struct{}) time.Duration {
			backlog = r.sweeper.Step() || backlog
			return restIf(r.sweeper.Idle())
		})
		if rest = syncx.UntilBeat(maintenance.SweepInterval); backlog {
			rest = min(rest, time.Since(began))
		}
	}
}

func (m maintainer) truncateLogs(replicas *rota[struct{}]) {
	points := map[*Replica]keyspace.Index{}
	replicas.visit(m.shared, func(r *Replica, _ *struct{}) time.Duration {
		limits := m.tuning.Load().logLimits()
		if below := r.truncator.Point(limits); below != 0 {
			points[r] = below
			return 0
		}
		return r.truncator.Rest(limits)
	})
	if len(points) == 0 {
		return
	}
	m.config.Store.Sync() // what the entries did must outlast them
	m.config.reached(beforeTruncate)
	// The lock keeps a replica from being replaced by one that reads the same log.
	m.mu.Lock()
	for r, below := range points {
		if m.registry.all()[r.id] == r {
			r.group.Log.Truncate(below)
			m.truncations.Add(1)
		}
	}
	m.mu.Unlock()
	m.config.reached(afterTruncate)
}
