package partition

import (
	"fmt"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/partition/internal/maintenance"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// applier is the state machine of a replica's raft group. It feeds committed entries to an
// fsm.Machine, and carries out what they mean for this node, such as starting the child of a split.
// Only the group's apply goroutine touches the machine.
type applier struct {
	*core
	machine *fsm.Machine

	// Splits and merges change which replicas the node has.
	topology *topology
	// learn is given the descriptor after each change of members.
	learn func(keyspace.Descriptor)

	sizes   *maintenance.SizeEstimator
	sweeper *maintenance.Sweeper
	digests *digests
	locks   *locks
}

func (a *applier) State() consensus.State {
	state := a.state.Load()
	return consensus.State{Descriptor: state.Descriptor, Applied: state.Applied, AppliedTerm: state.AppliedTerm}
}

func (a *applier) Apply(entries []consensus.Entry) []any {
	a.config.reached(beforeApply)
	outcomes := make([]any, len(entries))
	for i, entry := range entries {
		if outcomes[i] = a.apply(entry); a.machine.HoldsMuch() {
			a.commit(false)
		}
	}
	a.commit(false)
	a.config.reached(afterApply)
	return outcomes
}

func (a *applier) apply(entry consensus.Entry) *applied {
	index, term := entry.Index, entry.Term
	outcome := &applied{index: index}
	if entry.Members != nil {
		a.machine.Advance(index, term, nil)
		a.machine.SetReplicas(entry.Members)
		a.learn(a.machine.Descriptor)
		return outcome
	}
	var command peerpb.Command
	a.mustUnderstand(index, decodeEntry(entry.Data, a.config.Version.Build().Newest, &command))
	// A commit after Advance would count this entry as applied before it had its effect.
	if readsStore(&command) {
		a.commit(false)
	}
	clockEpoch := a.machine.ClockEpoch
	a.machine.Advance(index, term, &command)
	a.feedClockReset(a.machine.Range, clockEpoch) // before a split hands on a part of the feed
	if alters(&command) {
		a.altered.Store(uint64(index))
	}
	// A follower keeps no results, since nobody waits for them there. If a leader was deposed just
	// now, its callers are told that the outcome is unknown.
	if a.group.Leading() {
		outcome.results = make([]pb.Result, len(command.Ops))
	}
	var op peerpb.Write
	for i, encoded := range command.Ops {
		a.mustUnderstand(index, decodeWrite(encoded, &op))
		if outcome.results != nil {
			a.machine.Write(&op, &outcome.results[i])
		} else {
			a.machine.Write(&op, nil)
		}
	}
	switch change := command.Change.(type) {
	case nil:
	case *peerpb.Command_Bucket:
		outcome.refusal = a.bucket(change.Bucket)
	case *peerpb.Command_Clear:
		outcome.refusal = a.clear(change.Clear)
	default:
		if !a.applyChange(&command) {
			outcome.refusal = errStale // another change has overtaken it
		}
	}
	return outcome
}

// readsStore reports whether an entry may read the store, which must then hold all earlier entries.
func readsStore(command *peerpb.Command) bool {
	return command.Change != nil && command.GetSweep() == nil
}

// alters reports whether an entry may change what a partition owns or what its keys read as.
// A sweep removes only what reads as absent already.
func alters(command *peerpb.Command) bool {
	return len(command.Ops) > 0 || command.Change != nil && command.GetSweep() == nil && command.GetDigest() == nil
}

// mustUnderstand stops the node on an error in an entry. Nothing of that entry has been stored
// by then, so a build that understands it can take over.
func (a *applier) mustUnderstand(index keyspace.Index, err error) {
	if err != nil {
		a.config.Fatal(fmt.Errorf("kvd %s cannot apply entry %d of partition %d: %w; run a newer kvd", a.config.Version.Build(), index, a.id, err))
	}
}

func (a *applier) applyChange(command *peerpb.Command) bool {
	if sweep := command.GetSweep(); sweep != nil {
		a.machine.Sweep(sweep)
		return true
	}
	a.group.Heartbeats.SendNow() // something waits for the followers to apply this too
	switch change := command.Change.(type) {
	case *peerpb.Command_Split:
		return a.split(asMultiSplit(change.Split))
	case *peerpb.Command_MultiSplit:
		return a.split(change.MultiSplit)
	case *peerpb.Command_BeginMerge:
		return a.durably(a.machine.BeginMerge(change.BeginMerge))
	case *peerpb.Command_EndMerge:
		return a.endMerge(change.EndMerge)
	case *peerpb.Command_Freeze:
		return a.freeze(change.Freeze)
	case *peerpb.Command_Thaw:
		a.machine.Thaw(change.Thaw.GetFreeze())
	case *peerpb.Command_Digest:
		a.digest()
	}
	return true
}

// durably syncs a change, if one was made, before anyone can learn of it.
func (a *applier) durably(changed bool) bool {
	if changed {
		a.commit(true)
	}
	return changed
}

// commit stores what has been applied, and only then publishes it.
func (a *applier) commit(sync bool) {
	// A split, and the folding of a salted counter, change how the records that they commit are to be
	// read.
	reshapes := a.machine.SaltsChanged() || a.machine.Range != a.state.Load().Range
	intentsChanged := a.txns.IntentsChanged()
	if reshapes || intentsChanged {
		a.viewMu.Lock()
	}
	effects, before := a.commitToFeed(sync)
	if reshapes || intentsChanged {
		a.viewMu.Unlock()
		a.locks.changed.Raise()
	}
	if reshapes {
		a.saltNews.Raise()
	}
	a.sizes.Wrote(effects.WrittenBytes)
	a.sizes.Removed(effects.RemovedBytes)
	a.sweeper.Expect(effects.FirstExpiry)
	a.group.Notify()
	if (reshapes || before.Epoch != a.machine.Epoch || before.AppliedTerm != a.machine.AppliedTerm) && a.group.Leading() {
		a.news.Raise()
	}
}
