package partition

import "github.com/heatsink-kv/heatsink/internal/keyspace"

// A replica is deleted only on proof that it is no member any more, and the proof is
// always a newer descriptor. Raft tells a removed follower nothing.

// Learn deletes the replicas that some routes prove to be removed or merged away.
func (h *Host) Learn(routes []keyspace.Route) {
	replicas := h.replicas()
	for _, route := range routes {
		if r := replicas[route.ID]; r != nil {
			h.judge(r, route.Descriptor)
		}
		for _, r := range h.overlapping(route.Descriptor) {
			h.judge(r, route.Descriptor)
		}
	}
}

// replaced reports whether news proves that a partition was merged away. It owns its
// first address for life, and that address's owners have ever higher epochs.
func replaced(d, news keyspace.Descriptor) bool {
	return news.ID != d.ID && news.Epoch > d.Epoch && news.Range.Contains(d.Range.Start)
}

// judge removes a replica in the background, if news proves it obsolete.
func (h *Host) judge(r *Replica, news keyspace.Descriptor) {
	state := r.state.Load()
	member, _ := news.On(r.node())
	var reason string
	switch {
	case r.empty(), h.quarantine.holds(r):
		return
	case news.ID == r.id && news.Epoch > state.Epoch && member.ID != r.self:
		reason = "it was removed"
	case replaced(state.Descriptor, news) && !h.awaitsAbsorbing(r):
		reason = "its partition was merged away"
	default:
		return
	}
	if r.removing.CompareAndSwap(false, true) {
		h.spawn(func() { h.remove(r, reason) })
	}
}

// awaitsAbsorbing reports whether the left neighbour on this node has yet to apply
// the merge, and so still needs the frozen replica.
func (h *Host) awaitsAbsorbing(r *Replica) bool {
	freeze := r.state.Load().Frozen.GetFreeze()
	left := h.replicas()[keyspace.PartitionID(freeze.GetLeft())]
	return left != nil && left.state.Load().Merging.GetAttempt() == freeze.GetAttempt()
}

// remove deletes a replica and leaves a tombstone, so that late messages cannot
// revive it.
func (h *Host) remove(r *Replica, reason string) {
	r.stop() // raft panics if its log vanishes
	h.topology.Lock()
	defer h.topology.Unlock()
	if h.replicas()[r.id] != r || h.quarantine.holds(r) {
		return
	}
	h.reached(beforeRemove)
	batch := h.config.Store.NewBatch()
	if !r.empty() {
		batch.ClearRange(r.state.Load().Range)
	}
	batch.Bury(r.id, r.self)
	batch.Commit(true)
	h.reached(afterRemove)
	h.enrol(nil, r.id)
	h.config.Store.DropLogs(r.id)
	r.logger.Info("deleted a replica", "reason", reason)
}

// forget takes an empty replica out of memory. Any message brings it back.
func (h *Host) forget(r *Replica) {
	if !r.removing.CompareAndSwap(false, true) {
		return
	}
	h.spawn(func() {
		h.topology.Lock()
		defer h.topology.Unlock()
		if h.replicas()[r.id] == r {
			r.stop()
			h.enrol(nil, r.id)
		}
	})
}
