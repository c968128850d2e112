package route

import (
	"context"
	"fmt"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func tenantAt(i int) keyspace.Tenant { return keyspace.Tenant(fmt.Sprintf("tenant%04d", i)) }

// hashed returns a partition that has the tenants [from, to), each with one span.
func hashed(id keyspace.PartitionID, epoch keyspace.Epoch, from, to int) keyspace.Route {
	d := keyspace.Descriptor{ID: id, Epoch: epoch, Replicas: []keyspace.Replica{{Node: 1, ID: 1}, {Node: 2, ID: 2}}}
	d.Range = keyspace.Range{Start: keyspace.TenantRange(tenantAt(from)).Start, End: keyspace.TenantRange(tenantAt(to)).Start}
	for i := from; i < to; i++ {
		d.Spans = append(d.Spans, keyspace.Span{Range: keyspace.KeyRange(tenantAt(i), 0, nil, nil), Lanes: 6})
	}
	return keyspace.Route{Descriptor: d, Leader: 1, Term: 1}
}

// A receiver that knows nothing of omitted_epoch puts whatever a hint has into its directory.
func TestAHintWithoutItsDescriptorMisleadsNoReceiver(t *testing.T) {
	now := hashed(2, 7, 0, 2000)
	now.Leader, now.Term = 2, 2
	hint := ForHint(now, tenantAt(100))
	if hint.SizeVT() > 100 {
		t.Fatalf("the hint has %d bytes", hint.SizeVT())
	}
	for name, before := range map[string]keyspace.Directory{
		"nothing":             nil,
		"the same descriptor": {hashed(2, 7, 0, 2000)},
		"an older one":        {hashed(2, 6, 0, 1000)},
		"another partition":   {hashed(3, 5, 50, 150)},
	} {
		hinted, _ := before.With(keyspace.RouteFrom(hint))
		if len(before) > 0 && (len(hinted) != 1 || !reflect.DeepEqual(hinted[0].Descriptor, before[0].Descriptor) || (hinted[0].Leader == 2) != (before[0].ID == 2)) {
			t.Errorf("a receiver that knew %s now has %d routes, the first with %d spans and leader %d", name, len(hinted), len(hinted[0].Spans), hinted[0].Leader)
		}
		if refreshed, _ := hinted.With(now); !reflect.DeepEqual(refreshed, keyspace.Directory{now}) {
			t.Errorf("a receiver that knew %s does not take the true route after the hint", name)
		}
	}
}

// distant is one node whose map takes three seconds to come.
type distant struct {
	network
	route keyspace.Route
	asked *int
}

func (d distant) close() {}

func (d distant) maps() []mapFetch {
	return []mapFetch{func(ctx context.Context) (*pb.MapResponse, error) {
		if *d.asked++; !syncx.Sleep(ctx, 3*time.Second) {
			return nil, ctx.Err()
		}
		return &pb.MapResponse{Routes: []*pb.Route{d.route.Proto()}}, nil
	}}
}

func TestAnOmittedDescriptorIsFetchedOnceEvenFromFarAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := distant{route: hashed(2, 7, 0, 200), asked: new(int)}
		r := newRouter(node, 0)
		defer r.Close()
		close(r.life.wired)
		r.Learn(hashed(2, 6, 0, 199))
		for range 3 {
			r.learnHint(&pb.Hint{Routes: []*pb.Route{ForHint(node.route, tenantAt(5))}})
			time.Sleep(time.Minute)
		}
		if got := r.Directory(); *node.asked != 1 || !reflect.DeepEqual(got, keyspace.Directory{node.route}) {
			t.Errorf("after %d calls of Map the epoch is %d", *node.asked, got[0].Epoch)
		}
	})
}

func TestPagesOfAChangingMapGiveOnlyWholeDescriptors(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		whole := map[string]bool{}
		layout := func(epoch keyspace.Epoch) (routes []keyspace.Route) {
			for from := 0; from < 40; {
				to := min(from+rapid.IntRange(1, 30).Draw(t, "tenants"), 40)
				routes, from = append(routes, hashed(keyspace.PartitionID(2+from), epoch, from, to)), to
				whole[fmt.Sprint(routes[len(routes)-1])] = true
			}
			return routes
		}
		before, after := layout(1), layout(2)
		pageBytes, pagesBefore, pages := rapid.IntRange(1, 1000).Draw(t, "page bytes"), rapid.IntRange(0, 10).Draw(t, "pages before the change"), 0
		got, err := wholeMap(t.Context(), func(_ context.Context, request *pb.MapRequest, _ ...grpc.CallOption) (*pb.MapResponse, error) {
			routes, page := before, new(pb.MapResponse)
			if pages++; pages > pagesBefore {
				routes = after
			}
			for _, route := range routes {
				page.Routes = append(page.Routes, route.Proto())
			}
			if cutPage(page, request.Start, pageBytes); page.SizeVT() > pageBytes+150 {
				t.Fatalf("a page has %d bytes", page.SizeVT())
			}
			return page, nil
		})
		if err != nil {
			t.Fatal(err)
		}
		for _, route := range got.Routes {
			if !whole[fmt.Sprint(keyspace.RouteFrom(route))] {
				t.Fatalf("no partition ever was %v", route)
			}
		}
		if pagesBefore == 0 && len(got.Routes) != len(after) {
			t.Fatalf("a map that stood still gave %d of %d routes", len(got.Routes), len(after))
		}
	})
}
