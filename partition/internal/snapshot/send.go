package snapshot

import (
	"context"
	"errors"
	"hash/crc32"
	"io"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/storage"
)

// Send makes one attempt to copy a partition, and returns the index that the receiver then has.
func (s *Streams) Send(ctx context.Context, id keyspace.PartitionID, to keyspace.Replica) (keyspace.Index, error) {
	view := s.config.Store.View()
	defer view.Close()
	m := fsm.Load(s.config.Store, view, id)
	if m == nil {
		return 0, errors.New("the replica has been removed")
	}
	return m.Applied, s.stream(ctx, to, m, view)
}

func (s *Streams) stream(ctx context.Context, to keyspace.Replica, m *fsm.Machine, view *storage.View) error {
	conn, err := s.config.Transport.Conn(to.Node)
	if err != nil {
		return err
	}
	ctx, cancel := s.WhileAlive(ctx, to.Node)
	defer cancel()
	stream, err := peerpb.NewPartitionsClient(conn).Snapshot(ctx)
	if err != nil {
		return err
	}
	header := &peerpb.SnapshotHeader{ToReplica: uint64(to.ID), State: m.Proto()}
	_ = stream.Send(&peerpb.SnapshotChunk{Header: header}) // if it fails, Recv says why
	if reply, err := stream.Recv(); err != nil || reply.Needless {
		return err
	}
	if err := s.sendContents(ctx, stream, m, view); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	_, err = stream.Recv()
	return err
}

func (s *Streams) sendContents(ctx context.Context, stream peerpb.Partitions_SnapshotClient, m *fsm.Machine, view *storage.View) error {
	if err := stream.Send(&peerpb.SnapshotChunk{Dedup: m.Dedup()}); err != nil {
		return err
	}
	if feed := s.config.Feed(m.Descriptor); feed != nil {
		if err := stream.Send(&peerpb.SnapshotChunk{Feed: feed}); err != nil {
			return err
		}
	}
	s.config.Sending()
	var checksum uint32
	for rows := range view.Chunks(m.Range) {
		checksum = crc32.Update(checksum, castagnoli, rows)
		if err := s.rate.WaitN(ctx, len(rows)); err != nil {
			return err
		}
		if err := stream.Send(&peerpb.SnapshotChunk{Rows: rows}); err != nil {
			return err
		}
	}
	return stream.Send(&peerpb.SnapshotChunk{Checksum: &checksum})
}
