package gateway

import (
	"testing"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A released node checks the token against the get, and forwards the rest unread.
func TestAClientsFieldsAreNotTakenForANodesDuringAnUpgrade(t *testing.T) {
	active := version.NewActive(version.Parse("1-2 new"))
	g, ran := &Gateway{config: Config{Version: active}}, false
	g.work.gateway = g
	g.Work().Serve(func(_ *peerpb.Op, done func(*pb.Result)) { ran = true; done(new(pb.Result)) })
	forward := func(op *peerpb.Op) (answer *pb.Result) {
		stream := g.PeerStream(func(_ OpID, result *pb.Result) { answer = result })
		stream.takeForwarded(stream.origin, 0, op)
		return answer
	}
	work := &peerpb.Op{Kind: pb.Kind_KIND_GET, Tenant: "own", Work: &peerpb.Work{Kind: peerpb.Work_KIND_RUN, Job: &peerpb.Job{Tenant: "other"}}}
	for _, op := range []*peerpb.Op{work, {Kind: pb.Kind_KIND_GET, Tenant: "own", Step: new(peerpb.TxnStep)}} {
		if result := forward(op); ran || operation.Final(result) {
			t.Errorf("%v was answered with %v, want a refusal that is retried", op, result)
		}
	}
	for caller, want := range map[string]bool{"shop": false, "": true} {
		put := &peerpb.Op{Kind: pb.Kind_KIND_PUT, Caller: caller, Restored: true}
		if refusal := checkForwarded(put, active.Protocol()); refusal != nil || put.Restored != want {
			t.Errorf("the check left %v (%v)", put, refusal)
		}
	}

	active.Raise(version.Redis)
	if result := forward(work); !ran {
		t.Errorf("after the upgrade, work was answered with %v", result)
	}
}
