package partition

import (
	"errors"
	"fmt"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/feed"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/partition/internal/snapshot"
	"github.com/heatsink-kv/heatsink/storage"
)

var errRemoved = errors.New("the replica has been removed")

// installer decides whether a snapshot is wanted, and replaces the replica that it is for.
type installer struct {
	*shared
	topology *topology
	streams  *snapshot.Streams
}

func (in *installer) receive(stream snapshot.Stream) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	state, self := fsm.StateFrom(first.GetHeader().GetState()), keyspace.ReplicaID(first.GetHeader().GetToReplica())
	// A replica must find itself in its own descriptor, or it would seem removed.
	if member, ok := state.On(in.config.Node); !ok || member.ID != self {
		return errors.New("the snapshot is from before this replica was added")
	}
	r := in.topology.findOrStart(state.ID, self)
	switch {
	case r == nil:
		return errRemoved
	case r.state.Load().Applied >= state.Applied:
		return stream.Send(&peerpb.SnapshotReply{Needless: true})
	case r.group.LeftBehind():
		in.topology.quarantine.diverged(r, errors.New("the others went on without it after a rollback, and are too far ahead to compare"))
		return errRemoved
	}
	if _, err := in.absorbedBy(state); err != nil {
		return err
	}
	return in.streams.Receive(stream, state.Descriptor, func(beside snapshot.Beside, intake *storage.Intake) error {
		return in.install(self, state, beside, intake)
	})
}

// absorbedBy returns the frozen neighbours that a snapshot has absorbed. Any other
// overlap is an error: that replica must first catch up, or learn that it was removed.
func (in *installer) absorbedBy(incoming fsm.State) ([]*Replica, error) {
	others := in.registry.overlapping(incoming.Descriptor)
	for _, other := range others {
		state := other.state.Load()
		// A frozen neighbour may be replaced only if it was merged into this very replica, since only
		// then is it sure never to be thawed here.
		if !replaced(state.Descriptor, incoming.Descriptor) || !in.topology.awaitsAbsorbing(other) || keyspace.PartitionID(state.Frozen.GetFreeze().GetLeft()) != incoming.ID {
			in.topology.removeIfObsolete(other, incoming.Descriptor)
			return nil, fmt.Errorf("the snapshot overlaps this node's replica of partition %d", other.id)
		}
	}
	return others, nil
}

// install replaces a replica with one that starts from the snapshot.
func (in *installer) install(self keyspace.ReplicaID, state fsm.State, beside snapshot.Beside, intake *storage.Intake) error {
	old := in.topology.findOrStart(state.ID, self)
	if old == nil {
		return errRemoved
	}
	old.stop()
	in.topology.mu.Lock()
	defer in.topology.mu.Unlock()
	if in.registry.all()[state.ID] != old || old.quarantined.Load() {
		return errors.New("the replica changed while its snapshot came")
	}
	var gone []keyspace.PartitionID
	changes := old.feed
	// Whether or not the snapshot goes in, the replica runs again from what is stored.
	defer func() {
		if m := in.topology.load(state.ID); m != nil {
			m.Feed = changes
			in.topology.register(in.topology.start(m), gone...)
		} else {
			in.topology.register(in.topology.startEmpty(state.ID, self))
		}
	}()
	if old.state.Load().Applied >= state.Applied {
		return nil
	}
	absorbed, err := in.absorbedBy(state)
	if err != nil {
		return err
	}
	// A range that has shrunk leaves data behind, whose new owners start empty.
	installation := storage.Installation{
		Replica: &peerpb.StoredReplica{Replica: uint64(self), State: state.Proto(), DedupPages: 1},
		Dedup:   beside.Dedup, ClearTo: old.state.Load().Range.End,
	}
	for _, neighbour := range absorbed {
		installation.Absorbed = append(installation.Absorbed, neighbour.id)
		installation.ClearTo = max(installation.ClearTo, neighbour.state.Load().Range.End)
		neighbour.stop()
	}
	in.config.reached(beforeInstall)
	if err := intake.Install(installation); err != nil {
		return err
	}
	in.config.reached(afterInstall)
	changes = feed.Import(beside.Feed, state.Range, state.Revision(), in.feedBudget())
	if gone = installation.Absorbed; len(gone) > 0 {
		in.config.Store.DropLogs(gone...)
	}
	in.snapshots.Add(1)
	old.logger.Info("installed a snapshot", "index", state.Applied)
	return nil
}
