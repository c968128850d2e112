package verify

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
)

// mismatch is a replica whose digest differs from one that a majority has.
type mismatch struct {
	partition keyspace.Descriptor
	index     keyspace.Index
	odd       keyspace.NodeID
	agreed    digest
}

// outvoted returns the digest that a majority of all voters has, and the voters whose digests differ
// from it. Of five voters, two may. A voter that gave no digest counts for neither side.
func outvoted(digests map[keyspace.NodeID]digest) (odd []keyspace.NodeID, agreed digest) {
	votes := map[digest]int{}
	for _, given := range digests {
		if votes[given]++; given != "" && votes[given] > len(digests)/2 {
			agreed = given
		}
	}
	for _, node := range slices.Sorted(maps.Keys(digests)) {
		if agreed != "" && digests[node] != "" && digests[node] != agreed {
			odd = append(odd, node)
		}
	}
	return odd, agreed
}

// mismatchHandler acts on a mismatch, and says what came of that.
type mismatchHandler func(context.Context, mismatch) string

// advise only tells the operator what to do. It deletes nothing, because the majority may consist
// of a diverged leader and a copy that this leader has sent.
func advise(_ context.Context, m mismatch) string {
	return fmt.Sprintf("the one on node %d may be the only one that is right, and a backup reads only the leader's. "+
		"So take a backup, and also stop node %[1]d, save its keys with `kvd salvage` and start it again; "+
		"then `kvctl verify --repair` deletes the one on node %[1]d, and makes it anew from the others", m.odd)
}

// repair has the controller replace the replica that differs.
func (v *Verifier) repair(ctx context.Context, m mismatch) string {
	if err := v.Agent.Diverged(auth.PassActor(ctx), &peerpb.DiscardRequest{Partition: m.partition.Proto(), Node: uint64(m.odd), Index: uint64(m.index)}); err != nil {
		return fmt.Sprintf("the one on node %d could not be removed (%s); verify again", m.odd, status.Convert(err).Message())
	}
	return fmt.Sprintf("the one on node %d was removed, and is being rebuilt from the others", m.odd)
}

// quarantine stops the replica that differs. It needs no operator's consent, because it deletes nothing.
func (v *Verifier) quarantine(ctx context.Context, m mismatch) string {
	request := &peerpb.InspectRequest{Partition: uint64(m.partition.ID), DigestIndex: uint64(m.index), AgreedDigest: []byte(m.agreed)}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if v.Host.InspectOn(ctx, m.odd, request) == nil {
		return fmt.Sprintf("the one on node %d could not be told to stop", m.odd)
	}
	return fmt.Sprintf("the one on node %d is told to stop, and its data is kept", m.odd)
}
