package placement

import (
	"fmt"
	"strings"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

func TestWhichNodesATenantMayOwn(t *testing.T) {
	type ids = []keyspace.NodeID
	snapshot := Snapshot{Tenancies: []Tenancy{{Tenant: "other", Nodes: ids{7, 8, 9}}}}
	for i, zone := range strings.Split("abcabcabca", "") {
		snapshot.Nodes = append(snapshot.Nodes, Node{ID: keyspace.NodeID(i + 1), Zone: zone, Draining: i == 9})
	}
	for _, c := range []struct {
		tenant keyspace.Tenant
		nodes  ids
		want   string
	}{
		{"shop", ids{1, 2, 3}, "<nil>"},
		{"other", ids{1, 8, 9}, "<nil>"},
		{"shop", ids{1, 2, 9}, "node 9 is tenant other's own"},
		{"shop", ids{2, 3, 10}, "need 3 nodes, and that is 2"},
		{"shop", ids{1, 2, 3, 4}, "would leave them 2"},
		{"shop", ids{1, 2, 4}, "kept in 3 zones"},
	} {
		if err := snapshot.CheckDedicatedNodes(c.tenant, c.nodes); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("nodes %v for %s: %v, want %s", c.nodes, c.tenant, err, c.want)
		}
	}
}

func TestWhichNodesATenantMayOwnWithFiveReplicas(t *testing.T) {
	snapshot := Snapshot{Replicas: 5}
	for i, zone := range strings.Split("abcabcabcabc", "") {
		snapshot.Nodes = append(snapshot.Nodes, Node{ID: keyspace.NodeID(i + 1), Zone: zone})
	}
	for want, nodes := range map[string][]keyspace.NodeID{
		"<nil>":                       {1, 2, 3, 4, 5},
		"need 5 nodes, and that is 3": {1, 2, 3},
		"would leave them 4":          {1, 2, 3, 4, 5, 6, 7, 8},
		"spread 2+2+1 over the zones, and that would leave the tenant 3+1+1": {1, 2, 3, 4, 7},
	} {
		if err := snapshot.CheckDedicatedNodes("shop", nodes); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("nodes %v: %v, want %s", nodes, err, want)
		}
	}
}
