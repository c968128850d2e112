package verify

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// digest is a replica's hash of its data. It is empty for a replica that gave none.
type digest string

// digests returns each voter's hash of its data at a log index.
func (v *Verifier) digests(ctx context.Context, d keyspace.Descriptor, index keyspace.Index) map[keyspace.NodeID]digest {
	return fromEach(ctx, v, d.Voters(), hashTimeout, func(ctx context.Context, node keyspace.NodeID) digest {
		request := &peerpb.InspectRequest{Partition: uint64(d.ID), DigestIndex: uint64(index)}
		// Most replicas answer at once. One that does not may be behind, or may have much to hash.
		quickly, cancel := context.WithTimeout(ctx, quickTimeout)
		defer cancel()
		sum := v.Host.InspectOn(quickly, node, request).GetDigest()
		if len(sum) == 0 && v.awaitApplied(ctx, node, d.ID, index) {
			sum = v.Host.InspectOn(ctx, node, request).GetDigest()
		}
		return digest(sum)
	})
}

// awaitApplied reports whether a replica gets as far as an index. It waits for one that is
// catching up, but not for one that stands still, as it does when cut off from its leader.
func (v *Verifier) awaitApplied(ctx context.Context, node keyspace.NodeID, id keyspace.PartitionID, index keyspace.Index) bool {
	var applied keyspace.Index
	for movedAt := time.Now(); ; {
		asking, cancel := context.WithTimeout(ctx, standstillTimeout)
		now := v.Host.InspectOn(asking, node, &peerpb.InspectRequest{Partition: uint64(id)}).GetState()
		cancel()
		if now == nil {
			return false
		}
		if reached := keyspace.Index(now.GetAppliedIndex()); reached > applied {
			applied, movedAt = reached, time.Now()
		}
		if applied >= index || time.Since(movedAt) > standstillTimeout || !syncx.Sleep(ctx, pollInterval) {
			return applied >= index
		}
	}
}

func compareDigests(index keyspace.Index, digests map[keyspace.NodeID]digest) *pb.VerifyResponse {
	var (
		silent, answered []keyspace.NodeID
		sums             []string
		differ           bool
	)
	for _, node := range slices.Sorted(maps.Keys(digests)) {
		if digests[node] == "" {
			silent = append(silent, node)
			continue
		}
		answered, sums = append(answered, node), append(sums, fmt.Sprintf("node %d has %.6x", node, digests[node]))
		differ = differ || digests[node] != digests[answered[0]]
	}
	switch {
	case differ:
		return verdict(verdictFailed, "the replicas differ at index %d: %s", index, strings.Join(sums, ", "))
	case len(silent) > 0:
		return verdict(verdictIncomplete, "nodes %v gave no digest for index %d", silent, index)
	}
	return verdict(verdictOK, "the replicas on nodes %v agree at index %d", answered, index)
}
