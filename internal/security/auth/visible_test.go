package auth

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Some of these names begin with others, which is where ranges go wrong.
var tenants = []string{"a", "a-", "a:1", "a:15", "a:9", "aa", "b", "c"}

var addresses = rapid.Custom(func(t *rapid.T) keyspace.Address {
	tenant := keyspace.Tenant(rapid.SampledFrom(tenants).Draw(t, "tenant"))
	return keyspace.Encode(tenant, keyspace.Lane(rapid.IntRange(0, 1).Draw(t, "lane")), rapid.SliceOfN(rapid.ByteRange('x', 'z'), 0, 2).Draw(t, "key"))
})

// layout cuts the key space at random, and gives every tenant one span.
func layout(t *rapid.T, epoch keyspace.Epoch) (routes []*pb.Route) {
	bounds := append(rapid.SliceOfN(addresses, 0, 8).Draw(t, "bounds"), keyspace.UserRange.Start, keyspace.UserRange.End)
	bounds = slices.Compact(slices.Sorted(slices.Values(bounds)))
	for i := range len(bounds) - 1 {
		d := keyspace.Descriptor{ID: keyspace.PartitionID(i + 2), Epoch: epoch, Range: keyspace.Range{Start: bounds[i], End: bounds[i+1]}}
		for _, tenant := range tenants {
			if span := keyspace.KeyRange(keyspace.Tenant(tenant), 0, []byte("y"), nil); span.Overlaps(d.Range) {
				d.Spans = append(d.Spans, keyspace.Span{Range: span, Lanes: 2})
			}
		}
		routes = append(routes, keyspace.Route{Descriptor: d, Leader: 1}.Proto())
	}
	return routes
}

func learn(directory keyspace.Directory, routes []*pb.Route) keyspace.Directory {
	for _, route := range routes {
		directory, _ = directory.With(keyspace.RouteFrom(route))
	}
	return directory
}

func TestATrimmedMapNamesNoOtherTenantAndRoutesAlike(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		own := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "a-", "aa", "b", "c"}), 1, 3).Draw(t, "own")
		grant := grantOf(&pb.Token{Read: own})
		before, now := layout(t, 1), layout(t, 2)
		whole, trimmed := learn(nil, now), learn(learn(nil, grant.Visible(before)), grant.Visible(now))

		for _, route := range trimmed {
			bounds := []keyspace.Address{route.Range.Start, route.Range.End}
			for _, span := range route.Spans {
				bounds = append(bounds, span.Start, span.End)
			}
			for _, bound := range bounds {
				tenant, _, _ := bound.Decode()
				if owner, _ := tenant.Owner(); !slices.Contains(own, string(owner)) {
					t.Fatalf("the map names %s", bound)
				}
			}
		}
		for _, address := range rapid.SliceOfN(addresses, 20, 20).Draw(t, "calls") {
			if !grant.Allows(string(address.Tenant()), false) {
				continue
			}
			for _, at := range []keyspace.Position{{Address: address}, {Address: address.Next(), Before: true}} {
				if got := trimmed.Find(at); got == nil || got.ID != whole.Find(at).ID || got.Epoch != 2 || (trimmed.SpanAt(at) == nil) != (whole.SpanAt(at) == nil) {
					t.Fatalf("%v leads to %v, want %v", at, got, whole.Find(at))
				}
			}
		}
	})
}

func TestTrimmingAHintLeavesTheSharedResultAlone(t *testing.T) {
	route := keyspace.Route{Descriptor: keyspace.Descriptor{ID: 2, Range: keyspace.Range{Start: keyspace.Encode("a", 0, []byte("private")), End: keyspace.UserRange.End}}}
	shared := &pb.Result{Value: []byte("v"), Hint: &pb.Hint{Routes: []*pb.Route{route.Proto()}, Funnel: true}}
	before, results := proto.CloneOf(shared), []*pb.Result{{}, shared}
	grantOf(&pb.Token{Read: []string{"b"}}).trimHints(results)
	route.Range = keyspace.Range{Start: keyspace.TenantRange("b").Start, End: keyspace.NumberedRange("b").End}
	want := &pb.Result{Value: []byte("v"), Hint: &pb.Hint{Routes: []*pb.Route{route.Proto()}, Funnel: true}}
	if !proto.Equal(results[1], want) || !proto.Equal(shared, before) {
		t.Errorf("it sends %v, and leaves %v", results[1], shared)
	}
}
