package partition

import (
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/storage"
)

var errRemoved = errors.New("the replica has been removed")

// snapshotStream is the receiving end of one snapshot.
type snapshotStream interface {
	Recv() (*peerpb.SnapshotChunk, error)
	Send(*peerpb.SnapshotReply) error
}

func (h *Host) receiveSnapshot(stream snapshotStream) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	state, self := fsm.StateFrom(first.GetHeader().GetState()), keyspace.ReplicaID(first.GetHeader().GetToReplica())
	// A replica must find itself in its own descriptor, or it would seem removed.
	if member, ok := state.On(h.config.Node); !ok || member.ID != self {
		return errors.New("the snapshot is from before this replica was added")
	}
	r := h.addressee(state.ID, self)
	switch {
	case r == nil:
		return errRemoved
	case r.state.Load().Applied >= state.Applied:
		return stream.Send(&peerpb.SnapshotReply{Needless: true})
	case r.group.LeftBehind():
		h.quarantine.diverged(r, errors.New("the others went on without it after a rollback, and are too far ahead to compare"))
		return errRemoved
	}
	if _, err := h.absorbedBy(state); err != nil {
		return err
	}
	room := func() error { return h.roomForSnapshot(state.ID) }
	if err := room(); err != nil {
		return err
	}
	if !h.receiveSlots.TryAcquire() {
		return errors.New("this node is receiving enough snapshots")
	}
	defer h.receiveSlots.Release()
	if err := stream.Send(&peerpb.SnapshotReply{}); err != nil {
		return err
	}

	intake := h.config.Store.NewIntake(state.Range)
	defer intake.Close()
	retries, err := receiveContents(stream, intake, room)
	if err != nil {
		return err
	}
	if err := h.install(self, state, retries, intake); err != nil {
		return err
	}
	return stream.Send(&peerpb.SnapshotReply{})
}

func receiveContents(stream snapshotStream, intake *storage.Intake, room func() error) (*peerpb.RetryPage, error) {
	retries, checksum := new(peerpb.RetryPage), uint32(0)
	for {
		chunk, err := stream.Recv()
		if err != nil {
			return nil, err
		}
		if err := room(); err != nil {
			return nil, err
		}
		if chunk.Retries != nil {
			retries = chunk.Retries
		}
		checksum = crc32.Update(checksum, castagnoli, chunk.Rows)
		if err := intake.Add(chunk.Rows); err != nil {
			return nil, err
		}
		if chunk.Checksum != nil {
			if *chunk.Checksum != checksum {
				return nil, errors.New("the snapshot's checksum does not match")
			}
			return retries, intake.Finish()
		}
	}
}

// absorbedBy returns the frozen neighbours that a snapshot has absorbed. Any other
// overlap is an error: that replica must first catch up, or learn that it was removed.
func (h *Host) absorbedBy(snapshot fsm.State) ([]*Replica, error) {
	others := h.overlapping(snapshot.Descriptor)
	for _, other := range others {
		state := other.state.Load()
		// Only a merge into this very replica is sure never to be thawed here.
		if !replaced(state.Descriptor, snapshot.Descriptor) || !h.awaitsAbsorbing(other) || keyspace.PartitionID(state.Frozen.GetFreeze().GetLeft()) != snapshot.ID {
			h.judge(other, snapshot.Descriptor)
			return nil, fmt.Errorf("the snapshot overlaps this node's replica of partition %d", other.id)
		}
	}
	return others, nil
}

// install replaces a replica with one that starts from the snapshot.
func (h *Host) install(self keyspace.ReplicaID, state fsm.State, retries *peerpb.RetryPage, intake *storage.Intake) error {
	old := h.addressee(state.ID, self)
	if old == nil {
		return errRemoved
	}
	old.stop()
	h.topology.Lock()
	defer h.topology.Unlock()
	if h.replicas()[state.ID] != old || h.quarantine.holds(old) {
		return errors.New("the replica changed while its snapshot came")
	}
	var gone []keyspace.PartitionID
	// Whether or not the snapshot goes in, the replica runs again from what is stored.
	defer func() {
		if m := h.load(state.ID); m != nil {
			h.enrol(h.start(m), gone...)
		} else {
			h.enrol(h.startEmpty(state.ID, self))
		}
	}()
	if old.state.Load().Applied >= state.Applied {
		return nil
	}
	absorbed, err := h.absorbedBy(state)
	if err != nil {
		return err
	}
	// A range that has shrunk leaves data behind, whose new owners start empty.
	installation := storage.Installation{
		Replica: &peerpb.StoredReplica{Replica: uint64(self), State: state.Proto(), RetryPages: 1},
		Retries: retries, ClearTo: old.state.Load().Range.End,
	}
	for _, neighbour := range absorbed {
		installation.Absorbed = append(installation.Absorbed, neighbour.id)
		installation.ClearTo = max(installation.ClearTo, neighbour.state.Load().Range.End)
		neighbour.stop()
	}
	h.reached(beforeInstall)
	if err := intake.Install(installation); err != nil {
		return err
	}
	h.reached(afterInstall)
	if gone = installation.Absorbed; len(gone) > 0 {
		h.config.Store.DropLogs(gone...)
	}
	h.snapshots.Add(1)
	old.logger.Info("installed a snapshot", "index", state.Applied)
	return nil
}
