package partition

import (
	"testing"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/quota"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestAPutAndADeleteInOneEntryNeedRoomForTheRequestID(t *testing.T) {
	l := startLab(t, 1)
	l.put("k", "value")
	put, remove, removeIf := l.putOp("k", "other"), l.putOp("k", ""), l.putOp("k", "")
	stored, _ := l.leader("k").config.Store.Get(operation.Address(put))
	remove.Kind, remove.RequestId = pb.Kind_KIND_DELETE, "new"
	removeIf.Kind, removeIf.RequestId, removeIf.IfVersion = pb.Kind_KIND_DELETE, "new", &stored.Version

	var replica *Replica
	for _, r := range l.leader("k").registry.all() {
		if r.state.Load().Range.Contains(operation.Address(put)) {
			replica = r
		}
	}
	for name, entry := range map[string][]*peerpb.Op{"the key is put back": {remove, put}, "the delete fails": {put, removeIf}} {
		// These quotas make no rounds, so a write that needs room waits.
		quotas := quota.New(quota.Config{WaitingBytes: 1 << 20})
		quotas.Set(map[keyspace.Tenant]quota.Limit{"t": {Bytes: 1}})
		meter := &growthMeter{core: replica.core, quotas: quotas}
		for i, op := range entry {
			if _, waits := meter.reserve(request{op: op, at: keyspace.Position{Address: operation.Address(op)}}); waits != (i == 1) {
				t.Errorf("%s: write %d waits for room: %t", name, i, waits)
			}
		}
	}
}
