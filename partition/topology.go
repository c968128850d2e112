package partition

import (
	"maps"
	"sync"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
)

// topology starts, replaces and deletes a node's replicas. It deletes a replica only on proof that it
// is no longer a member, and the proof is always a newer descriptor.
type topology struct {
	*shared
	quarantine *Quarantine
	// start runs a replica, which the caller then registers.
	start func(*fsm.Machine) *Replica

	// mu is held to change which replicas there are or what ranges they have, on disk and in
	// the registry together. No two ranges overlap. Applying an entry may take mu, so only
	// a replica that is empty or frozen for good is stopped under it.
	mu sync.Mutex
}

// startStored runs all replicas that the store holds.
func (t *topology) startStored() {
	t.mu.Lock() // a replica may apply a split before the last one has started
	defer t.mu.Unlock()
	replicas := map[keyspace.PartitionID]*Replica{}
	for _, id := range t.config.Store.Replicas() {
		replicas[id] = t.start(t.load(id))
	}
	t.registry.publish(replicas)
}

func (t *topology) stopAll() {
	// A split that is being applied may yet start a child.
	for last := (*replicaSet)(nil); last != t.registry.current.Load(); {
		last = t.registry.current.Load()
		var stopping sync.WaitGroup
		for _, r := range last.byID {
			stopping.Go(r.stop)
		}
		stopping.Wait()
	}
}

func (t *topology) load(id keyspace.PartitionID) *fsm.Machine {
	view := t.config.Store.View()
	defer view.Close()
	return fsm.Load(t.config.Store, view, id)
}

func (t *topology) startEmpty(id keyspace.PartitionID, self keyspace.ReplicaID) *Replica {
	return t.start(fsm.New(t.config.Store, self, fsm.State{Descriptor: keyspace.Descriptor{ID: id}}))
}

// register puts a replica, if it is given one, in the registry and takes others out. It also takes
// note of changed ranges. The caller holds mu.
func (t *topology) register(r *Replica, gone ...keyspace.PartitionID) {
	replicas := maps.Clone(t.registry.all())
	for _, id := range gone {
		delete(replicas, id)
	}
	if r != nil {
		replicas[r.id] = r
	}
	t.registry.publish(replicas)
	if r != nil {
		t.quarantine.admit(r)
	}
}

// findOrStart returns the replica that a peer's message is for, or nil. An unknown one starts empty:
// it may be a voter that missed its partition's birth, and its vote may be needed before anyone can
// send it a snapshot.
func (t *topology) findOrStart(id keyspace.PartitionID, replica keyspace.ReplicaID) *Replica {
	if r := t.registry.all()[id]; r != nil {
		if r.self > replica || r.quarantined.Load() {
			return nil
		}
		if r.self == replica {
			return r
		}
		t.remove(r, "it was added again") // so it had been removed
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.registry.all()[id] == nil && !t.config.Store.Buried(id, replica) && !t.quarantine.inForce() {
		t.register(t.startEmpty(id, replica))
	}
	return t.registry.running(id, replica)
}

// replaced reports whether news proves that a partition was merged away. A partition owns its first
// address for life, and the owners of an address have ever higher epochs.
func replaced(d, news keyspace.Descriptor) bool {
	return news.ID != d.ID && news.Epoch > d.Epoch && news.Range.Contains(d.Range.Start)
}

// removeIfObsolete deletes a replica in the background, if news proves that it was removed or merged
// away.
func (t *topology) removeIfObsolete(r *Replica, news keyspace.Descriptor) {
	state := r.state.Load()
	member, _ := news.On(t.config.Node)
	var reason string
	switch {
	case r.empty(), r.quarantined.Load():
		return
	case news.ID == r.id && news.Epoch > state.Epoch && member.ID != r.self:
		reason = "it was removed"
	case replaced(state.Descriptor, news) && !t.awaitsAbsorbing(r):
		reason = "its partition was merged away"
	default:
		return
	}
	if r.removing.CompareAndSwap(false, true) {
		t.tasks.Spawn(func() { t.remove(r, reason) })
	}
}

// awaitsAbsorbing reports whether the left neighbour on this node has yet to apply
// the merge, and so still needs the frozen replica.
func (t *topology) awaitsAbsorbing(r *Replica) bool {
	freeze := r.state.Load().Frozen.GetFreeze()
	left := t.registry.all()[keyspace.PartitionID(freeze.GetLeft())]
	return left != nil && left.state.Load().Merging.GetAttempt() == freeze.GetAttempt()
}

// remove deletes a replica and leaves a tombstone, so that late messages cannot
// revive it.
func (t *topology) remove(r *Replica, reason string) {
	r.stop() // raft panics if its log vanishes
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.registry.all()[r.id] != r || r.quarantined.Load() {
		return
	}
	t.config.reached(beforeRemove)
	batch := t.config.Store.NewBatch()
	if !r.empty() {
		batch.ClearRange(r.state.Load().Range)
	}
	batch.Bury(r.id, r.self)
	batch.Commit(true)
	t.config.reached(afterRemove)
	t.register(nil, r.id)
	t.config.Store.DropLogs(r.id)
	r.logger.Info("deleted a replica", "reason", reason)
}

// unload takes an empty replica out of memory. Any message brings it back.
func (t *topology) unload(r *Replica) {
	if !r.removing.CompareAndSwap(false, true) {
		return
	}
	t.tasks.Spawn(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.registry.all()[r.id] == r {
			r.stop()
			t.register(nil, r.id)
		}
	})
}
