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

// ticker looks at every replica several times a second, and starts whatever it is due for.
type ticker struct {
	*topology
	// wake brings the next tick forward.
	wake syncx.Signal
}

func (t ticker) run() {
	ticks := time.NewTicker(consensus.TickInterval)
	defer ticks.Stop()
	for {
		t.disk.check()
		for _, r := range t.registry.all() {
			t.tick(r)
		}
		select {
		case <-ticks.C:
		case <-t.wake:
		case <-t.tasks.Context().Done():
			return
		}
	}
}

func (t ticker) tick(r *Replica) {
	r.group.Elections.CheckQuorum()
	switch {
	case r.quarantined.Load(), !t.config.Transport.Introduced():
	case t.disk.stalled():
		r.writer.queue.drain()
	case r.group.Leading():
		r.changer.merger.resume()
	case r.group.Heartbeats.HasLeader():
	case r.empty():
		if r.group.Heartbeats.Leaderless() > emptyLife {
			t.unload(r)
		}
	default:
		r.group.Elections.PollIfDue()
	}
}

// maintainer runs the maintenance of all replicas. Each of its jobs has one goroutine.
type maintainer struct{ *topology }

func (m maintainer) start() {
	m.tasks.Every(maintenance.TruncateInterval, m.truncateLogs)
	m.tasks.Spawn(m.sweep)
	m.tasks.Spawn(func() { m.reclaimer.run(m.tasks.Context(), m.config.Store.Reclaim) })
	var pacer maintenance.CountPacer
	m.tasks.Every(maintenance.CountInterval, func() {
		splitBytes := m.tuning.Load().SplitBytes
		for _, r := range m.registry.all() {
			uncounted := r.sizes.Current() == nil
			if pacer.CountIfDue(r.ctx, r.sizes, splitBytes); uncounted && r.sizes.Current() != nil {
				m.news.Raise()
			}
		}
	})
}

// sweep gives each replica a turn, and rests. While any has a backlog, it rests only as long as it has worked.
func (m maintainer) sweep() {
	for rest := maintenance.SweepInterval; syncx.Sleep(m.tasks.Context(), rest); {
		began, backlog := time.Now(), false
		for _, r := range m.registry.all() {
			backlog = r.sweeper.Step() || backlog
		}
		if rest = maintenance.SweepInterval; backlog {
			rest = min(rest, time.Since(began))
		}
	}
}

func (m maintainer) truncateLogs() {
	limits := m.tuning.Load().logLimits()
	points := map[*Replica]keyspace.Index{}
	for _, r := range m.registry.all() {
		if below := r.truncator.Point(limits); below != 0 {
			points[r] = below
		}
	}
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
