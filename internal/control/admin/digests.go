package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// digest is a replica's hash of its data. It is empty for a replica that gave none.
type digest string

// digests returns each voter's hash of itself at an index.
func (s *Server) digests(ctx context.Context, d keyspace.Descriptor, index keyspace.Index) map[keyspace.NodeID]digest {
	return fromEach(ctx, s, d.Voters(), hashTimeout, func(ctx context.Context, conn grpc.ClientConnInterface) digest {
		inspect := func(ctx context.Context, digestIndex keyspace.Index) *peerpb.InspectResponse {
			return s.inspect(ctx, conn, &peerpb.InspectRequest{Partition: uint64(d.ID), DigestIndex: uint64(digestIndex)})
		}
		if !awaitApplied(ctx, index, func(ctx context.Context) *peerpb.ReplicaState { return inspect(ctx, 0).GetState() }) {
			return ""
		}
		return digest(inspect(ctx, index).GetDigest())
	})
}

// inspect asks a node, or this one if there is no connection. It returns nil if there is no answer.
func (s *Server) inspect(ctx context.Context, conn grpc.ClientConnInterface, request *peerpb.InspectRequest) *peerpb.InspectResponse {
	if conn == nil {
		return s.config.Host.Inspect(ctx, request)
	}
	response, _ := peerpb.NewPartitionsClient(conn).Inspect(ctx, request)
	return response
}

// awaitApplied reports whether a replica gets as far as an index. It waits for one that is
// catching up, but not for one that stands still, as it does when cut off from its leader.
func awaitApplied(ctx context.Context, index keyspace.Index, state func(context.Context) *peerpb.ReplicaState) bool {
	var applied keyspace.Index
	for movedAt := time.Now(); ; {
		asking, cancel := context.WithTimeout(ctx, standstillTimeout)
		now := state(asking)
		cancel()
		if now == nil {
			return false
		}
		if reached := keyspace.Index(now.GetAppliedIndex()); reached > applied {
			applied, movedAt = reached, time.Now()
		}
		if applied >= index || time.Since(movedAt) > standstillTimeout || !syncx.Sleep(ctx, retryInterval) {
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

// mismatch is a replica whose digest differs from one that a majority has.
type mismatch struct {
	partition keyspace.Descriptor
	index     keyspace.Index
	odd       keyspace.NodeID
	agreed    digest
}

// outvoted returns a voter whose digest differs from one that a majority of all
// voters has, or 0, and that digest. A voter that gave none counts neither way.
func outvoted(digests map[keyspace.NodeID]digest) (keyspace.NodeID, digest) {
	votes := map[digest]int{}
	for _, given := range digests {
		votes[given]++
	}
	for agreed, n := range votes {
		if agreed == "" || n <= len(digests)/2 {
			continue
		}
		for _, node := range slices.Sorted(maps.Keys(digests)) {
			if digests[node] != "" && digests[node] != agreed {
				return node, agreed
			}
		}
	}
	return 0, ""
}

// mender acts on a mismatch, and says what came of that.
type mender func(context.Context, mismatch) string

// advise deletes nothing, because a majority can be a diverged leader and a copy that it has sent.
func advise(_ context.Context, m mismatch) string {
	return fmt.Sprintf("the one on node %d may be the only one that is right, and a backup reads only the leader's. "+
		"So take a backup, and also stop node %[1]d, save its keys with `kvd salvage` and start it again; "+
		"then `kvctl verify --repair` deletes the one on node %[1]d, and makes it anew from the others", m.odd)
}

// repair has the odd replica replaced.
func (s *Server) repair(ctx context.Context, m mismatch) string {
	if err := s.config.Agent.Diverged(ctx, &peerpb.DiscardRequest{Partition: m.partition.Proto(), Node: uint64(m.odd), Index: uint64(m.index)}); err != nil {
		return fmt.Sprintf("the one on node %d could not be removed (%s); verify again", m.odd, status.Convert(err).Message())
	}
	return fmt.Sprintf("the one on node %d was removed, and is being rebuilt from the others", m.odd)
}
