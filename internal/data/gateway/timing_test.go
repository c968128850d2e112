package gateway

import (
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func timedGateway() *Gateway { return &Gateway{config: Config{Node: 1, Clock: clock.New(time.Now)}} }

// fastCall returns all that timing adds to a call.
func fastCall() func() {
	g, op, result := timedGateway(), &peerpb.Op{Kind: pb.Kind_KIND_GET}, new(pb.Result)
	var r request
	d := &delivery{gateway: g, op: op, done: func(result *pb.Result) { r.end(result) }}
	return func() {
		now := max(g.config.Clock.Uptime(), 1)
		r, d.origin.uptime, d.stopwatch = g.begin(Client{}, op, now), now, stopwatch{since: now, leg: atReplica}
		d.answer(result)
	}
}

func BenchmarkTimingAFastCall(b *testing.B) {
	call := fastCall()
	b.ReportAllocs()
	for b.Loop() {
		call()
	}
}

func TestTimingAFastCallAllocatesNothing(t *testing.T) {
	if allocations := testing.AllocsPerRun(1000, fastCall()); allocations > 0 {
		t.Errorf("it makes %v allocations", allocations)
	}
}

func TestASlowCallIsLoggedWithItsLeadersPart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const ms = time.Millisecond
		g, op := timedGateway(), &peerpb.Op{Kind: pb.Kind_KIND_PUT, Tenant: "shop", Key: []byte("k")}
		time.Sleep(ms)
		r := g.begin(Client{Name: "app"}, op, g.config.Clock.Uptime())
		time.Sleep(400 * ms) // earlier attempts
		var answered *pb.Result
		d := &delivery{gateway: g, op: op, origin: g.arriving(origin{}), done: func(result *pb.Result) { answered = r.end(result) }}
		d.stopwatch.since = d.origin.uptime
		time.Sleep(10 * ms)
		d.stopwatch.batching, d.stopwatch.leg, d.stopwatch.to = d.stopwatch.lap(g.config.Clock.Uptime()), atPeer, 2
		time.Sleep(300 * ms)
		leaders := &pb.Result{Version: 7, Timing: &pb.Timing{Locks: int64(200 * ms), Replication: int64(30 * ms)}}
		d.answer(leaders)

		if !proto.Equal(answered, &pb.Result{Version: 7}) || leaders.Timing.GetForwarding() != 0 || leaders.Timing == nil {
			t.Errorf("the client gets %v, and the shared result is now %v", answered, leaders)
		}
		call := g.SlowCalls(time.Minute, 10, false)[0]
		var got string
		for _, stage := range call.Stages {
			got += stage.Name + " " + stage.Duration.AsDuration().String() + "; "
		}
		if got != "retries 400ms; locks 200ms; forwarding 70ms; replication 30ms; batching 10ms; " || call.ForwardedTo != 2 || call.Kind != "put" || call.Caller != "app" {
			t.Errorf("the log has %v", call)
		}
	})
}
