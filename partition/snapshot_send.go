package partition

import (
	"context"
	"errors"
	"hash/crc32"
	"io"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/storage"
)

// Snapshots travel on a stream of their own, and the receiver installs them with its
// raft instance stopped. Raft's own way blocks the group, closes the sink before the
// data is restored, takes a snapshot older than the state, and can loop for ever on
// a deposed leader's log. A snapshot is committed state, so no term has to be checked.

const (
	// maxSnapshots bounds those that a node sends at once, and those that it receives.
	maxSnapshots       = 3
	snapshotBurstBytes = 4 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// sendSnapshot makes one attempt, and returns the index that the follower now has.
func (r *Replica) sendSnapshot(to keyspace.Replica) (keyspace.Index, error) {
	view := r.host.config.Store.View()
	defer view.Close()
	m := fsm.Load(r.host.config.Store, view, r.id)
	return m.Applied, r.streamSnapshot(to, m, view)
}

func (r *Replica) streamSnapshot(to keyspace.Replica, m *fsm.Machine, view *storage.View) error {
	conn, err := r.host.config.Transport.Conn(to.Node)
	if err != nil {
		return err
	}
	ctx, cancel := r.host.whileAlive(r.ctx, to.Node)
	defer cancel()
	stream, err := peerpb.NewPartitionsClient(conn).Snapshot(ctx)
	if err != nil {
		return err
	}
	// The reason why a send failed comes with the reply.
	exchange := func(sendErr error) (*peerpb.SnapshotReply, error) {
		if sendErr != nil && !errors.Is(sendErr, io.EOF) {
			return nil, sendErr
		}
		return stream.Recv()
	}
	header := &peerpb.SnapshotHeader{ToReplica: uint64(to.ID), State: m.Proto()}
	if reply, err := exchange(stream.Send(&peerpb.SnapshotChunk{Header: header})); err != nil || reply.Needless {
		return err
	}
	_, err = exchange(r.sendContents(ctx, stream, m, view))
	return err
}

func (r *Replica) sendContents(ctx context.Context, stream peerpb.Partitions_SnapshotClient, m *fsm.Machine, view *storage.View) error {
	if err := stream.Send(&peerpb.SnapshotChunk{Retries: m.Retries()}); err != nil {
		return err
	}
	r.host.reached(sendingSnapshot)
	var checksum uint32
	for rows := range view.Chunks(m.Range) {
		checksum = crc32.Update(checksum, castagnoli, rows)
		if err := r.host.sendRate.WaitN(ctx, len(rows)); err != nil {
			return err
		}
		if err := stream.Send(&peerpb.SnapshotChunk{Rows: rows}); err != nil {
			return err
		}
	}
	return stream.Send(&peerpb.SnapshotChunk{Checksum: &checksum})
}

// whileAlive returns a context that ends once a peer has been unreachable for a
// while, which a stream by itself notices much later.
func (h *Host) whileAlive(ctx context.Context, peer keyspace.NodeID) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	h.spawn(func() {
		defer cancel()
		for misses := 0; misses < 2 && syncx.Sleep(ctx, transport.Silence); {
			if misses++; h.config.Transport.Alive(peer) {
				misses = 0
			}
		}
	})
	return ctx, cancel
}
