package run

import (
	"testing"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestOnlyANodeThatLostItsDiskMayComeBackUnderANewID(t *testing.T) {
	reported := func(id uint64, address string) *pb.NodeStatus {
		return &pb.NodeStatus{Id: id, Address: address, Counters: &pb.NodeCounters{}}
	}
	d := newDisks()
	see := func(nodes ...*pb.NodeStatus) {
		d.see(view{status: &pb.StatusResponse{Nodes: nodes}, addresses: []string{"a", "b", "c"}})
	}
	see(reported(1, "a"), reported(2, "b"), &pb.NodeStatus{Id: 3, Address: "c"})
	d.lose(1)
	see(reported(1, "a"), reported(4, "a"), reported(5, "b"), reported(6, "c"))
	see(reported(1, "a"), reported(2, "b")) // from a controller that is out of date
	if exits := d.abandoned(); len(exits) != 1 || exits[0].Machine != 1 {
		t.Errorf("the exits are %+v; want that of node 2 alone", exits)
	}
}
