package partition

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/storage"
)

// replay applies the unapplied ends of some replicas' logs without raft, whether or not they are
// committed. A recovery needs that, because any of those entries may have been acknowledged.
type replay struct {
	store *storage.Store
	// stores is set if the outcome goes to the disk, for which no host may run. Otherwise the
	// machines only hold it, and splits are left out.
	stores   bool
	replicas map[keyspace.PartitionID]*replayed
}

// replayed is a replica in a replay.
type replayed struct {
	*fsm.Machine
	// before is the state that was stored.
	before fsm.State
	// stripes has the addresses of those that the log has written to.
	stripes map[keyspace.Address]bool
}

// loadReplay loads the stored replicas whose ranges are wanted.
func loadReplay(store *storage.Store, wanted func(keyspace.Range) bool) *replay {
	view := store.View()
	defer view.Close()
	p := &replay{store: store, replicas: map[keyspace.PartitionID]*replayed{}}
	for _, id := range store.Replicas() {
		if m := fsm.Load(store, view, id); m != nil && wanted(m.Range) {
			p.replicas[id] = &replayed{Machine: m, before: m.State, stripes: map[keyspace.Address]bool{}}
		}
	}
	return p
}

// inOrder returns the replicas in the order of their ranges.
func (p *replay) inOrder() (all []*replayed) {
	for _, r := range p.replicas {
		all = append(all, r)
	}
	slices.SortFunc(all, func(a, b *replayed) int { return cmp.Compare(a.Range.Start, b.Range.Start) })
	return all
}

// run goes from right to left. If a partition's log thaws it, a merge in its neighbour's log cannot
// have been committed, and must find it thawed.
func (p *replay) run() error {
	for _, r := range slices.Backward(p.inOrder()) {
		for entry := range consensus.Tail(p.store.Logs().OpenLog(r.ID, r.Replica), r.Applied, r.AppliedTerm) {
			goesOn, err := p.apply(r, entry)
			if err != nil {
				return fmt.Errorf("entry %d of partition %d: %w", entry.Index, r.ID, err)
			}
			if !goesOn {
				break
			}
		}
		p.commit(r)
	}
	return nil
}

func (p *replay) commit(r *replayed) {
	if p.stores {
		r.Commit(false)
	} else {
		r.ShowPending()
	}
}

// apply reports false for an entry that was evidently never committed, as none after it was either.
func (p *replay) apply(r *replayed, entry consensus.Entry) (goesOn bool, err error) {
	if entry.Members != nil {
		r.Advance(entry.Index, entry.Term, nil)
		r.SetReplicas(entry.Members)
		return true, nil
	}
	var command peerpb.Command
	if err := decodeEntry(entry.Data, version.This.Newest, &command); err != nil {
		return false, err
	}
	if end := command.GetEndMerge(); end.GetOutcome() == peerpb.EndMerge_OUTCOME_COMMIT && r.MayAbsorb(keyspace.Index(end.Attempt)) {
		if right := p.rightOf(r); right == nil || !r.CanAbsorb(right.Machine, keyspace.Index(end.FreezeIndex)) {
			return false, nil
		}
	}
	if readsStore(&command) {
		p.commit(r)
	}
	r.Advance(entry.Index, entry.Term, &command)
	for _, encoded := range command.Ops {
		var op peerpb.Write
		if err := decodeWrite(encoded, &op); err != nil {
			return false, err
		}
		if r.Write(&op, nil); keyspace.Lane(op.Lane).IsStripe() {
			r.stripes[operation.WriteAddress(&op)] = true
		}
	}
	if p.change(r, &command); readsStore(&command) || r.HoldsMuch() {
		p.commit(r)
	}
	return true, nil
}

func (p *replay) rightOf(r *replayed) *replayed {
	return p.replicas[keyspace.PartitionID(r.Merging.GetRight().GetId())]
}

// change does what the applier does, less all that concerns running replicas. A refusal changes nothing.
func (p *replay) change(r *replayed, command *peerpb.Command) {
	switch change := command.Change.(type) {
	case *peerpb.Command_Sweep:
		r.Sweep(change.Sweep)
	case *peerpb.Command_Split:
		p.split(r, asMultiSplit(change.Split))
	case *peerpb.Command_MultiSplit:
		p.split(r, change.MultiSplit)
	case *peerpb.Command_BeginMerge:
		r.BeginMerge(change.BeginMerge)
	case *peerpb.Command_EndMerge:
		p.endMerge(r, change.EndMerge)
	case *peerpb.Command_Freeze:
		r.Freeze(change.Freeze)
	case *peerpb.Command_Thaw:
		r.Thaw(change.Thaw.GetFreeze())
	case *peerpb.Command_Bucket:
		view := p.store.View()
		defer view.Close()
		_ = r.Bucket(change.Bucket, view)
	case *peerpb.Command_Clear:
		_, _ = r.Clear(change.Clear)
	}
}

func (p *replay) split(r *replayed, split *peerpb.MultiSplit) {
	if !p.stores || !r.MaySplit(split) {
		return
	}
	for _, piece := range slices.Backward(split.Pieces) {
		child, _ := r.Split(&peerpb.Split{Epoch: uint64(r.Epoch), At: piece.Start, Child: piece.Partition})
		r.Seed(child, false)
	}
}

func (p *replay) endMerge(r *replayed, end *peerpb.EndMerge) {
	switch attempt := keyspace.Index(end.Attempt); {
	case end.Outcome == peerpb.EndMerge_OUTCOME_GIVE_UP:
		r.GiveUpMerge(attempt)
	case end.Outcome == peerpb.EndMerge_OUTCOME_FORGET:
		r.ForgetMerge(attempt)
	case r.MayAbsorb(attempt):
		right := p.rightOf(r)
		r.Absorb(right.Machine, keyspace.Index(end.FreezeIndex))
		delete(p.replicas, right.ID)
	}
}
