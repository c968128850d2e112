package snapshot

import (
	"errors"
	"hash/crc32"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/storage"
)

// noRoomPause follows a snapshot that did not fit, before another is tried.
const noRoomPause = 10 * time.Second

var errNoRoom = errors.New("this node's disk has no room for a snapshot")

// Stream is the receiving end of one snapshot.
type Stream interface {
	Recv() (*peerpb.SnapshotChunk, error)
	Send(*peerpb.SnapshotReply) error
}

// Beside is what a snapshot has beside its state and its rows. Feed may be nil.
type Beside struct {
	Dedup *peerpb.DedupPage
	Feed  *peerpb.Feed
}

// Receive accepts a snapshot whose header has been read. It takes in the contents, has install put
// them in place, and then tells the sender.
func (s *Streams) Receive(stream Stream, of keyspace.Descriptor, install func(Beside, *storage.Intake) error) error {
	if err := s.checkRoom(of.ID); err != nil {
		return err
	}
	if !s.receiveSlots.TryAcquire(1) {
		return errors.New("this node is receiving enough snapshots")
	}
	defer s.receiveSlots.Release(1)
	if err := stream.Send(&peerpb.SnapshotReply{}); err != nil {
		return err
	}

	intake := s.config.Store.NewIntake(of.Range)
	defer intake.Close()
	beside, err := s.receiveContents(stream, of.ID, intake)
	if err != nil {
		return err
	}
	if err := install(beside, intake); err != nil {
		return err
	}
	return stream.Send(&peerpb.SnapshotReply{})
}

func (s *Streams) receiveContents(stream Stream, id keyspace.PartitionID, intake *storage.Intake) (Beside, error) {
	beside, checksum := Beside{Dedup: new(peerpb.DedupPage)}, uint32(0)
	for {
		chunk, err := stream.Recv()
		if err != nil {
			return beside, err
		}
		if err := s.checkRoom(id); err != nil {
			return beside, err
		}
		if chunk.Dedup != nil {
			beside.Dedup = chunk.Dedup
		}
		if chunk.Feed != nil {
			beside.Feed = chunk.Feed
		}
		checksum = crc32.Update(checksum, castagnoli, chunk.Rows)
		if err := intake.Add(chunk.Rows); err != nil {
			return beside, err
		}
		if chunk.Checksum != nil {
			if *chunk.Checksum != checksum {
				return beside, errors.New("the snapshot's checksum does not match")
			}
			return beside, intake.Finish()
		}
	}
}

// checkRoom is called before a snapshot and throughout it. It gives up well before the disk is full,
// so that a copy never makes the node's partitions refuse writes.
func (s *Streams) checkRoom(id keyspace.PartitionID) error {
	now := s.config.Clock.Uptime()
	switch {
	case id == keyspace.SystemPartition:
		return nil
	case now < time.Duration(s.noRoomUntil.Load()):
		return errNoRoom
	case s.config.Store.Space.Room() != storage.Ample:
		s.noRoomUntil.Store(int64(now + noRoomPause))
		s.config.Logger.Warn("refused a snapshot for want of disk space", "partition", id)
		return errNoRoom
	}
	return nil
}
