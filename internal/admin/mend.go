package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// outvoted returns a voter whose digest differs from one that a majority of all
// voters has, or 0. A voter that gave none counts neither way.
func outvoted(digests map[keyspace.NodeID]string) keyspace.NodeID {
	votes := map[string]int{}
	for _, digest := range digests {
		votes[digest]++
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
func (s *Server) mend(ctx context.Context, d keyspace.Descriptor, index uint64, digests map[keyspace.NodeID]string, repair bool) string {
	node := outvoted(digests)
	if node == 0 {
		return "no majority agrees, so all are left as they are"
	}
	if !repair {
		return fmt.Sprintf("take a backup; then `kvctl verify --repair` deletes the one on node %d, and makes it anew from the others", node)
	}
	if err := s.config.Agent.Diverged(ctx, &peerpb.DiscardRequest{Partition: d.Proto(), Node: uint64(node), Index: index}); err != nil {
		return fmt.Sprintf("the one on node %d could not be removed (%s); verify again", node, status.Convert(err).Message())
	}
	return fmt.Sprintf("the one on node %d was removed, and is being rebuilt from the others", node)
}
