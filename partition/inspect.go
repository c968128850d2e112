package partition

import (
	"bytes"
	"context"
	"fmt"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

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
		response.State = r.state.Load().Proto()
	}
	return response
}

// inspectOn returns the state of a node's replica, or nil if that is not to be had.
func (h *Host) inspectOn(ctx context.Context, node keyspace.NodeID, id keyspace.PartitionID) *peerpb.ReplicaState {
	request := &peerpb.InspectRequest{Partition: uint64(id)}
	if node == h.config.Node {
		return h.Inspect(ctx, request).State
	}
	conn, err := h.config.Transport.Conn(node)
	if err != nil {
		return nil
	}
	response, _ := peerpb.NewPartitionsClient(conn).Inspect(ctx, request)
	return response.GetState()
}
