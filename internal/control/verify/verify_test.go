package verify

import (
	"slices"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestDigestsThatDifferFailAndMissingOnesDoNotPass(t *testing.T) {
	for _, test := range []struct {
		digests map[keyspace.NodeID]digest
		want    pb.VerifyResponse_Verdict
	}{
		{map[keyspace.NodeID]digest{1: "x", 2: "x", 3: "x"}, verdictOK},
		{map[keyspace.NodeID]digest{1: "x", 2: "x", 3: "y"}, verdictFailed},
		{map[keyspace.NodeID]digest{1: "", 2: "x", 3: "y"}, verdictFailed},
		{map[keyspace.NodeID]digest{1: "x", 2: "", 3: "x"}, verdictIncomplete},
		{map[keyspace.NodeID]digest{1: "", 2: "", 3: ""}, verdictIncomplete},
	} {
		if got := compareDigests(5, test.digests); got.GetVerdict() != test.want {
			t.Errorf("%v: got %v; want %s", test.digests, got, test.want)
		}
	}
}

func TestOnlyAMajorityOfAllVotersOutvotesTheRest(t *testing.T) {
	for _, test := range []struct {
		digests map[keyspace.NodeID]digest
		want    []keyspace.NodeID
	}{
		{map[keyspace.NodeID]digest{1: "x", 2: "y", 3: "x"}, []keyspace.NodeID{2}},
		{map[keyspace.NodeID]digest{1: "x", 2: "y", 3: "x", 4: "z", 5: "x"}, []keyspace.NodeID{2, 4}},
		{map[keyspace.NodeID]digest{1: "x", 2: "y", 3: "x", 4: "", 5: ""}, nil},
		{map[keyspace.NodeID]digest{1: "", 2: "y", 3: "x", 4: "", 5: ""}, nil},
	} {
		if got, _ := outvoted(test.digests); !slices.Equal(got, test.want) {
			t.Errorf("%v: got %v; want %v", test.digests, got, test.want)
		}
	}
}

func TestTheWorkOfVerifyingLeavesNoGapWhereTheDirectoryHasOne(t *testing.T) {
	known := keyspace.Directory{{Descriptor: keyspace.Descriptor{Range: keyspace.Range{Start: "f", End: "m"}}}}
	if got, want := segments(known), []keyspace.Range{{Start: "\x00", End: "f"}, {Start: "f", End: "\xff"}}; !slices.Equal(got, want) {
		t.Errorf("got %q; want %q", got, want)
	}
}

func TestCoverageFindsGapsAndOverlaps(t *testing.T) {
	type nodes = map[keyspace.NodeID]*peerpb.ReplicasResponse
	leader := func(id keyspace.PartitionID, start, end keyspace.Address) *peerpb.ReplicaReport {
		return &peerpb.ReplicaReport{Leading: true, Route: keyspace.Route{Descriptor: keyspace.Descriptor{ID: id, Range: keyspace.Range{Start: start, End: end}}}.Proto()}
	}
	has := func(replicas ...*peerpb.ReplicaReport) *peerpb.ReplicasResponse {
		return &peerpb.ReplicasResponse{Replicas: replicas}
	}
	low, high := has(leader(1, "\x00", "\x01"), leader(2, "\x01", "m")), leader(3, "m", "\xff")
	follower, absorbed := leader(3, "m", "\xff"), leader(4, "t", "\xff")
	follower.Leading, absorbed.Frozen = false, true
	for name, test := range map[string]struct {
		nodes nodes
		want  pb.VerifyResponse_Verdict
	}{
		"whole":                    {nodes{1: low, 2: has(high)}, verdictOK},
		"absorbed but not deleted": {nodes{1: low, 2: has(high), 3: has(absorbed)}, verdictOK},
		"overlap":                  {nodes{1: low, 2: has(leader(3, "k", "\xff"))}, verdictFailed},
		"gap":                      {nodes{1: low, 2: has(leader(3, "n", "\xff"))}, verdictFailed},
		"election":                 {nodes{1: low, 2: has(follower)}, verdictIncomplete},
		"a node is down":           {nodes{1: low, 2: nil}, verdictIncomplete},
	} {
		if got := judgeCoverage(test.nodes); got.GetVerdict() != test.want {
			t.Errorf("%s: got %v; want %s", name, got, test.want)
		}
	}
}
