package partition

import (
	"testing"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/storage"
)

// A neighbour may freeze between absorbedBy's look at its state and awaitsAbsorbing's, so that
// it awaits absorbing and yet has no freeze. Nothing can be held between those two looks, so a
// replica under the id 0, which is the left side of no freeze, makes them disagree instead.
func TestSnapshotDoesNotAbsorbANeighbourThatWasSeenUnfrozen(t *testing.T) {
	merged := fsm.State{Descriptor: keyspace.Descriptor{ID: first, Range: keyspace.UserRange, Epoch: 3}}
	half := keyspace.Range{Start: address("m"), End: keyspace.UserRange.End}
	h := newHost(&Config{Store: new(storage.Store)})
	left, right := &Replica{core: new(core)}, &Replica{core: &core{id: first + 1}}
	left.state.Store(new(fsm.State))
	right.state.Store(&fsm.State{Descriptor: keyspace.Descriptor{ID: right.id, Range: half, Epoch: 2}, Applied: 1})
	h.registry.current.Store(&replicaSet{byID: map[keyspace.PartitionID]*Replica{0: left, right.id: right}, byRange: []rangedReplica{{half, right}}})
	if !h.topology.awaitsAbsorbing(right) {
		t.Fatal("the two looks agree, so this tests nothing")
	}

	if absorbed, err := h.installer.absorbedBy(merged); err == nil {
		t.Errorf("the snapshot was accepted, and absorbs %d replicas", len(absorbed))
	}
}
