package route

import (
	"testing"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestCrowdedWriterSkipsTheFunnelWithoutForgettingIt(t *testing.T) {
	var hot hotWrites
	write := func(kind pb.Kind, open uint64) *peerpb.Op {
		return &peerpb.Op{Kind: kind, Tenant: "t", Key: []byte("k"), OpenBehind: open}
	}
	hot.learn(write(pb.Kind_KIND_INCREMENT, 0), &pb.Result{Hint: &pb.Hint{Funnel: true}})
	hot.learn(write(pb.Kind_KIND_INCREMENT, 500), new(pb.Result)) // such a write gets no hint
	for op, want := range map[*peerpb.Op]bool{
		write(pb.Kind_KIND_INCREMENT, 3):   true,
		write(pb.Kind_KIND_INCREMENT, 500): false,
		write(pb.Kind_KIND_ADD, 500):       true,
	} {
		if got := hot.funnels(op); got != want {
			t.Errorf("%v is funnelled: %t", op, got)
		}
	}
}
