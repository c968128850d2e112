package summary

import (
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
	hot *pb.HotResponse
	err error
}

func (canned) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	return &pb.StatusResponse{Nodes: []*pb.NodeStatus{{Id: 1}}}, nil
}

func (c canned) Hot(context.Context, *pb.HotRequest) (*pb.HotResponse, error) { return c.hot, c.err }

func (c canned) HeatMap(context.Context, *pb.HeatMapRequest) (*pb.HeatMapResponse, error) {
	return nil, c.err
}

func (canned) LatestEvents(context.Context, int) ([]*pb.Event, error) { return nil, nil }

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

func TestJSONOfAnIdleClusterHasItsIDAndNoNull(t *testing.T) {
	g, err := Take(t.Context(), canned{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	encoded, err := json.Marshal(g)
	if text := string(encoded); err != nil || strings.Contains(text, "null") || !strings.Contains(text, `"cluster_id"`) {
		t.Errorf("got %s, %v", text, err)
	}
}
