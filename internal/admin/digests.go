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
	"github.com/heatsink-kv/heatsink/internal/pace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// digest is a replica's hash of its data. It is empty for a replica that gave none.
type digest string

// digests returns each voter's hash of itself at an index.
func (s *Server) digests(ctx context.Context, d keyspace.Descriptor, index keyspace.Index) map[keyspace.NodeID]digest {
	return fromEach(ctx, s, d.Voters(), hashTimeout, func(ctx context.Context, conn grpc.ClientConnInterface) digest {
		inspect := func(ctx context.Context, digestIndex keyspace.Index) *peerpb.InspectResponse {
			request := &peerpb.InspectRequest{Partition: uint64(d.ID), DigestIndex: uint64(digestIndex)}
			if conn == nil {
				return s.config.Host.Inspect(ctx, request)
			}
			response, _ := peerpb.NewPartitionsClient(conn).Inspect(ctx, request) // no answer is no digest
			return response
		}
		if !awaitApplied(ctx, index, func(ctx context.Context) *peerpb.ReplicaState { return inspect(ctx, 0).GetState() }) {
			return ""
		}
		return digest(inspect(ctx, index).GetDigest())
	})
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
		if applied >= index || time.Since(movedAt) > standstillTimeout || !pace.Sleep(ctx, retryInterval) {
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

// outvoted returns a voter whose digest differs from one that a majority of all
// voters has, or 0. A voter that gave none counts neither way.
func outvoted(digests map[keyspace.NodeID]digest) keyspace.NodeID {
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
				return node
			}
		}
	}
	return 0
}

// mend has a replica that differs replaced, and says what came of that. It waits to be
// asked, because a majority can be a diverged leader and a copy that it has sent.
func (s *Server) mend(ctx context.Context, d keyspace.Descriptor, index keyspace.Index, digests map[keyspace.NodeID]digest, repair bool) string {
	node := outvoted(digests)
	if node == 0 {
		return "no majority agrees, so all are left as they are"
	}
	if !repair {
		return fmt.Sprintf("the one on node %d may be the only one that is right, and a backup reads only the leader's. "+
			"So take a backup, and also stop node %[1]d, copy its data directory and start it again; "+
			"then `kvctl verify --repair` deletes the one on node %[1]d, and makes it anew from the others", node)
	}
	if err := s.config.Agent.Diverged(ctx, &peerpb.DiscardRequest{Partition: d.Proto(), Node: uint64(node), Index: uint64(index)}); err != nil {
		return fmt.Sprintf("the one on node %d could not be removed (%s); verify again", node, status.Convert(err).Message())
	}
	return fmt.Sprintf("the one on node %d was removed, and is being rebuilt from the others", node)
}
