package partition

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// keptDigests bounds the hashes that a replica keeps, and those that it works on.
const keptDigests = 4

// digests are a replica's latest hashes of itself, each as of one log index. Replicas
// that differ at the same index have diverged.
type digests struct {
	*core
	mu     sync.Mutex
	latest []*digest
}

type digest struct {
	index  keyspace.Index
	cancel context.CancelFunc
	done   chan struct{}
	sum    []byte // nil if it was cancelled
}

// digest takes a view of the state as of the entry being applied, and hashes it in the background.
func (a *applier) digest() {
	ctx, cancel := context.WithCancel(a.ctx)
	d := &digest{index: a.machine.Applied, cancel: cancel, done: make(chan struct{})}
	a.digests.add(d) // before the index is published
	a.commit(false)

	view, owned := a.config.Store.View(), a.machine.Range
	head, _ := (&peerpb.SnapshotChunk{Header: &peerpb.SnapshotHeader{State: a.machine.State.Proto()}, Dedup: a.machine.Dedup()}).MarshalVT()
	a.loops.Go(func() {
		defer close(d.done)
		defer cancel()
		defer view.Close()
		hash := sha256.New()
		hash.Write(head)
		for rows := range view.Chunks(owned) {
			if ctx.Err() != nil {
				return
			}
			hash.Write(rows)
		}
		d.sum = hash.Sum(nil)
	})
}

func (ds *digests) add(d *digest) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	if len(ds.latest) == keptDigests {
		ds.latest[0].cancel()
		ds.latest = slices.Delete(ds.latest, 0, 1)
	}
	ds.latest = append(ds.latest, d)
}

// at waits for the hash as of an index. It returns nil if there is none.
func (ds *digests) at(ctx context.Context, index keyspace.Index) []byte {
	if !ds.group.Await(ctx, func() bool { return ds.state.Load().Applied >= index }) {
		return nil
	}
	ds.mu.Lock()
	latest := slices.Clone(ds.latest)
	ds.mu.Unlock()
	for _, d := range latest {
		if d.index == index {
			select {
			case <-d.done:
				return d.sum
			case <-ctx.Done():
			}
		}
	}
	return nil
}

// Inspect reports on one of this node's replicas.
func (h *Host) Inspect(ctx context.Context, request *peerpb.InspectRequest) *peerpb.InspectResponse {
	response := new(peerpb.InspectResponse)
	if r := h.registry.all()[keyspace.PartitionID(request.Partition)]; r != nil && !r.empty() && !r.quarantined.Load() {
		if request.DigestIndex != 0 {
			response.Digest = r.digests.at(ctx, keyspace.Index(request.DigestIndex))
		}
		if len(response.Digest) > 0 && len(request.AgreedDigest) > 0 && !bytes.Equal(response.Digest, request.AgreedDigest) {
			h.quarantine.diverged(r, fmt.Errorf("its data at index %d is not that of a majority", request.DigestIndex))
		}
		if len(request.IntentsEnd) > 0 {
			response.Intents = r.intentsWithin(keyspace.Range{Start: keyspace.Address(request.IntentsStart), End: keyspace.Address(request.IntentsEnd)})
		}
		response.State = r.state.Load().Proto()
	}
	return response
}

// InspectOn is Inspect for a replica on any node. It returns nil if that node does not answer.
func (h *Host) InspectOn(ctx context.Context, node keyspace.NodeID, request *peerpb.InspectRequest) *peerpb.InspectResponse {
	if node == h.config.Node {
		return h.Inspect(ctx, request)
	}
	conn, err := h.config.Transport.Conn(node)
	if err != nil {
		return nil
	}
	response, _ := peerpb.NewPartitionsClient(conn).Inspect(ctx, request)
	return response
}
