package summary

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// canned is a cluster of one, whose controller fails with err if that is set.
type canned struct {
	hot    *pb.HotResponse
	err    error
	status *pb.StatusResponse
}

func (c canned) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	return cmp.Or(c.status, &pb.StatusResponse{Nodes: []*pb.NodeStatus{{Id: 1}}}), nil
}

func (c canned) Hot(context.Context, *pb.HotRequest) (*pb.HotResponse, error) { return c.hot, c.err }

func (c canned) HeatMap(context.Context, *pb.HeatMapRequest) (*pb.HeatMapResponse, error) {
	return nil, c.err
}

func (canned) ListEvents(context.Context, *pb.EventsRequest) ([]*pb.Event, error) { return nil, nil }

func TestWhatIsHeldBackIsListedThoughItIsNotBusy(t *testing.T) {
	g, err := Take(t.Context(), canned{hot: &pb.HotResponse{
		Throttles: []*pb.Throttle{
			{Tenant: "shop", Key: []byte("k\x1b"), AdmittedPerS: 5, RefusedPerS: 10},
			{Tenant: "shop", Caller: "bot", RefusedPerS: 30},
			{Tenant: "acme"},
		},
		Limits: []*pb.Limit{{Id: 7, Tenant: "shop", Prefix: []byte("feed/"), RefusedPerS: 20}},
	}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	want := []Restraint{
		{"throttle", "caller", "bot", "shop", 0, 30},
		{"limit 7", "prefix", "feed/*", "shop", 0, 20},
		{"throttle", "key", `k\x1b`, "shop", 5, 10},
		{"throttle", "tenant", "acme", "", 0, 0},
	}
	if !slices.Equal(g.Restraints, want) {
		t.Errorf("got %v, want %v", g.Restraints, want)
	}
}

func TestWithoutAControllerTheLoadIsUnknown(t *testing.T) {
	g, err := Take(t.Context(), canned{err: errors.New("no controller")}, nil)
	if err != nil {
		t.Fatal(err)
	}
	if g.Measured || len(g.Nodes) != 1 || !slices.Equal(g.Missing, []string{"cannot get the load: no controller"}) {
		t.Errorf("got %+v", g)
	}
}

func TestJSONOfAnIdleClusterHasItsIDAndNoListThatIsNull(t *testing.T) {
	g, err := Take(t.Context(), canned{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	encoded, err := json.Marshal(g)
	if text := strings.NewReplacer(`"upgrade":null`, "", `"begins":null`, "").Replace(string(encoded)); err != nil || strings.Contains(text, "null") || !strings.Contains(text, `"cluster_id"`) {
		t.Errorf("got %s, %v", text, err)
	}
}

func TestAnUpgradeIsShownAndOnlyNodesThatAreUpAreCounted(t *testing.T) {
	counters := &pb.NodeCounters{WaitingWrites: 1, Watchers: 2, RespConnections: 3}
	cluster := &pb.StatusResponse{ActiveVersion: 1, UpgradeWaitsFor: "upgrade node 2", Nodes: []*pb.NodeStatus{
		{State: "live", NewestProtocol: 2, Counters: counters}, {State: "draining", NewestProtocol: 1, Counters: counters}, {State: "down", Counters: counters},
	}}
	g, err := Take(t.Context(), canned{status: cluster}, nil)
	if err != nil || g.Upgrade == nil || *g.Upgrade != (Upgrade{1, 2, 1, 3, "upgrade node 2"}) || g.WaitingWrites != 2 || g.Watchers != 4 || g.RESPConnections != 6 {
		t.Errorf("got %+v (error: %v)", g, err)
	}
	if cluster.ActiveVersion = 2; upgradeOf(cluster) != nil {
		t.Error("a finished upgrade is still shown")
	}
}
