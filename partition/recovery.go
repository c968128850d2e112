package partition

import (
	"cmp"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/storage"
)

// This file is what a recovery does with one node's replicas. Package recovery decides it.

// maxListedBytes bounds the intents and decisions that one survey lists, so that it fits a message.
const maxListedBytes = 4 << 20

// Survey is a store's replicas as their whole logs, committed or not, would leave them.
type Survey struct {
	Copies []*peerpb.ReplicaCopy
	system *replayed
}

// TakeSurvey changes nothing. If a host runs on the store, the survey is out of date at once.
func TakeSurvey(store *storage.Store) (*Survey, error) {
	p := loadReplay(store, func(keyspace.Range) bool { return true })
	if err := p.run(); err != nil {
		return nil, err
	}
	view := store.View()
	defer view.Close()
	survey, roomBytes := &Survey{system: p.replicas[keyspace.SystemPartition]}, maxListedBytes
	for _, r := range p.inOrder() {
		described := describeCopy(r)
		described.Stripes = r.LiveStripes(view, r.stripes)
		roomBytes = listTransactions(r.Txns, described, roomBytes)
		survey.Copies = append(survey.Copies, described)
	}
	return survey, nil
}

// SystemRecord returns a record of the system partition, if the store has a replica of that.
func (s *Survey) SystemRecord(address keyspace.Address) (storage.Record, bool) {
	if s.system == nil {
		return storage.Record{}, false
	}
	return s.system.Pending(address)
}

func describeCopy(r *replayed) *peerpb.ReplicaCopy {
	applied, absorbedEpoch := r.before.Descriptor, uint64(0)
	if r.Range != applied.Range { // it has absorbed its neighbour
		applied.Range, applied.Epoch, absorbedEpoch = r.Range, r.Epoch, r.before.Merging.GetRight().GetEpoch()
	}
	described := &peerpb.ReplicaCopy{
		Partition: applied.Proto(), Replica: uint64(r.Replica), Members: r.Descriptor.Proto().Replicas,
		LastTerm: uint64(r.AppliedTerm), LastIndex: uint64(r.Applied), Version: r.Version, Time: int64(r.Time), Frozen: r.before.Frozen != nil || r.Frozen != nil,
		AbsorbedEpoch: absorbedEpoch, Salts: slicex.Filter(r.Salts, func(salt *peerpb.SaltRecord) bool { return r.SaltAt(keyspace.Address(salt.Address)) != nil }),
	}
	if right := cmp.Or(r.before.Merging, r.Merging).GetRight(); right != nil {
		described.Merging = &peerpb.Span{Start: right.Start, End: right.End}
	}
	return described
}

// listTransactions adds a replica's intents and decisions to its description, and returns the room that is left.
func listTransactions(txns *fsm.Txns, into *peerpb.ReplicaCopy, roomBytes int) int {
	const overheadBytes = 24
	for _, decision := range txns.Decisions.All {
		if roomBytes -= decision.SizeVT(); roomBytes > 0 {
			into.Decisions = append(into.Decisions, &peerpb.HeldDecision{
				Attempt: decision.Attempt.GetId(), Decider: decision.Attempt.GetDecider(), Intents: decision.Intents,
				Committed: decision.Outcome == peerpb.Decision_OUTCOME_COMMITTED,
			})
		}
	}
	for address, intent := range txns.Intents.All {
		if roomBytes -= len(address) + len(intent.Attempt.GetDecider()) + overheadBytes; roomBytes > 0 {
			into.Intents = append(into.Intents, &peerpb.HeldIntent{Attempt: intent.Attempt.GetId(), Decider: intent.Attempt.GetDecider(), Address: []byte(address)})
		}
	}
	into.MoreTransactions = len(into.Intents)+len(into.Decisions) < txns.Intents.Len()+txns.Decisions.Len()
	return roomBytes
}

// Rebuild is one node's part of a recovery's plan.
type Rebuild struct {
	// The node gives up all replicas that overlap the Retired ranges. Its new Partitions take over
	// their data as far as they reach, and the rest is deleted.
	Retired    []keyspace.Range
	Partitions []keyspace.Descriptor
	// Term and Version are where the new partitions go on from.
	Term    keyspace.Term
	Version uint64
	// Salts and KeptSalts are those of fsm.Successor.
	Salts, KeptSalts []*peerpb.SaltRecord
	// Amend changes the records of the system partition, if that is among the partitions.
	Amend func(*storage.View, *storage.Batch) error
	// Replayed is called once the logs have been applied.
	Replayed func()
}

// Run changes a store on which no host runs. It can be repeated after a crash, until a host has run.
func (b Rebuild) Run(store *storage.Store) error {
	if b.done(store) {
		return nil
	}
	retired := func(r keyspace.Range) bool { return slices.ContainsFunc(b.Retired, r.Overlaps) }
	p := loadReplay(store, retired)
	p.stores = true
	if err := p.run(); err != nil {
		return err
	}
	b.Replayed()

	// All the rest is one batch, so the node has either its old replicas or its new ones.
	old := loadReplay(store, retired).inOrder() // with the pieces of any splits
	view, batch := store.View(), store.NewBatch()
	defer view.Close()
	var taken keyspace.Directory
	for _, d := range b.Partitions {
		taken = append(taken, keyspace.Route{Descriptor: d})
	}
	for _, r := range old {
		batch.Bury(r.ID, r.Replica)
		for _, untaken := range taken.Gaps(r.Range) {
			batch.ClearRange(untaken)
		}
	}
	for _, d := range b.Partitions {
		successor := fsm.Successor{Descriptor: d, Term: b.Term, Version: b.Version, Salts: b.Salts, KeptSalts: b.KeptSalts}
		for _, r := range old {
			if r.Range.Overlaps(d.Range) {
				successor.Sources = append(successor.Sources, r.Machine)
			}
		}
		if d.ID == keyspace.SystemPartition {
			if err := b.Amend(view, batch); err != nil {
				return err
			}
		}
		successor.Save(store, view, batch)
	}
	batch.Commit(true)
	return nil
}

// done reports whether the store has the new partitions already.
func (b Rebuild) done(store *storage.Store) bool {
	if len(b.Partitions) == 0 {
		return false
	}
	view := store.View()
	defer view.Close()
	stored, _ := view.Replica(b.Partitions[0].ID)
	return keyspace.ReplicaID(stored.GetReplica()) == b.Partitions[0].Replicas[0].ID
}
