package partition

import (
	"time"

	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
)

// An empty replica that nobody calls for this long leaves memory. Its vote stays on disk.
const emptyLife = time.Minute

func (h *Host) watchLeaders() {
	ticker := time.NewTicker(consensus.TickInterval)
	defer ticker.Stop()
	for {
		h.watchDisk()
		for _, r := range h.replicas() {
			r.watch()
		}
		select {
		case <-ticker.C:
		case <-h.suspicion:
		case <-h.ctx.Done():
			return
		}
	}
}

func (r *Replica) watch() {
	r.group.Elections.CheckQuorum()
	switch {
	case r.host.quarantine.holds(r), !r.host.config.Transport.Introduced():
	case r.host.stalled():
		r.writes.drain()
	case r.Leading():
		r.resumeMerge()
	case r.group.Heartbeats.HasLeader():
	case r.empty():
		if r.group.Heartbeats.Leaderless() > emptyLife {
			r.host.forget(r)
		}
	default:
		r.group.Elections.PollIfDue()
	}
}
