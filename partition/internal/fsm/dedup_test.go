package fsm

import (
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func (r *rig) increment(writer, sequence uint64) *peerpb.Write {
	return &peerpb.Write{
		Kind: pb.Kind_KIND_INCREMENT, Tenant: tenant, Key: []byte("stock"), Delta: 1,
		Writer: writer, Sequence: sequence, OpenBehind: sequence - 1, Stamp: int64(r.now),
	}
}

// An entry of the first protocol must go on giving what it gave when it was written.
func TestARepeatRenewsItsRequestID(t *testing.T) {
	for rules, want := range map[version.Protocol]int64{version.First: 4, version.RenewedRequests: 1} {
		r := newRig(t)
		r.rules = rules
		var last *pb.Result
		for attempt := range uint64(13) {
			op := r.increment(attempt+1, 1)
			op.RequestId = "x"
			last = r.write(op)
			r.now = r.now.Add(3 * time.Minute)
			r.sweep()
		}
		if last.Number != want {
			t.Errorf("under protocol %d, a request that was repeated for 36 minutes was applied %d times, want %d", rules, last.Number, want)
		}
	}
}

func TestAWriterThatLeavesAWriteOpenEvictsOnlyItself(t *testing.T) {
	for rules, want := range map[version.Protocol]pb.Code{version.First: pb.Code_CODE_BAD_STAMP, version.RenewedRequests: pb.Code_CODE_OK} {
		r := newRig(t)
		r.rules = rules
		applied, delayed := r.increment(1, 1), r.increment(1, 2)
		r.write(applied)
		r.now = r.now.Add(time.Second)
		const flood = 250_000
		for sequence := range uint64(flood) {
			r.write(r.increment(2, sequence+2))
		}
		r.reload()
		if got := r.write(applied); got.Code != want || got.Code == pb.Code_CODE_OK && got.Number != 1 {
			t.Errorf("under protocol %d, the neighbour's retry gave %v, want %s", rules, got, want)
		}
		if got := r.write(delayed); got.Code != want {
			t.Errorf("under protocol %d, the neighbour's delayed write gave %v, want %s", rules, got, want)
		}
		if got := r.write(r.increment(2, 2)); rules > version.First && got.Code != pb.Code_CODE_BAD_STAMP {
			t.Errorf("a retry of the flooder's evicted write gave %v", got)
		}
	}
}
