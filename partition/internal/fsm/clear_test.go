package fsm

import (
	"errors"
	"maps"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

func (r *rig) clear(m *Machine, epoch keyspace.Epoch) error {
	_, err := r.entry(m).Clear(&peerpb.Clear{Tenant: tenant, Epoch: uint64(epoch)})
	r.commit()
	return err
}

func TestClearTakesOneTenantsKeysFromOnePartition(t *testing.T) {
	r := newRig(t)
	r.split("m")
	left := r.machines[0]
	for i, key := range []string{"a", "z"} {
		op := r.put(key, uint64(i+1))
		op.Ttl, op.RequestId = int64(time.Hour), "x"
		r.write(op)
	}
	neighbour := r.put("a", 3)
	neighbour.Tenant = "s"
	r.write(neighbour)
	if err := r.clear(left, left.Epoch); err != nil {
		t.Fatal(err)
	}

	view := r.store.View()
	defer view.Close()
	var records []keyspace.Address
	for a := range view.Records(keyspace.UserRange, false) {
		records = append(records, keyspace.Address(a))
	}
	if len(records) != 2 || records[0].Tenant() != "s" || records[1] != address("z") {
		t.Errorf("the records left are %v", records)
	}
	if index := maps.Collect(view.Expiries(keyspace.UserRange)); len(index) != 1 || index[address("z")] == 0 {
		t.Errorf("the expiry index has %v", index)
	}
	requests := maps.Collect(view.Requests(storage.Request{Address: keyspace.UserRange.Start}, keyspace.UserRange.End))
	if len(requests) != 1 || requests[storage.Request{Address: address("z"), ID: "x"}] == nil {
		t.Errorf("the remembered requests are %v", requests)
	}
}

func TestNothingFromBeforeAClearHappensAgain(t *testing.T) {
	r := newRig(t)
	m := r.machines[0]
	first, epoch := r.write(r.put("a", 1)), m.Epoch
	if err := r.clear(m, epoch); err != nil {
		t.Fatal(err)
	}
	repeated := r.write(r.put("a", 1))
	if _, found := m.records.live(address("a")); found || !proto.Equal(repeated, first) {
		t.Errorf("a retry gave %v after %v; the key is back: %t", repeated, first, found)
	}
	if next := r.write(r.put("a", 2)); next.Version <= first.Version {
		t.Errorf("version %d follows %d", next.Version, first.Version)
	}
	err := r.clear(m, epoch)
	if _, found := m.records.live(address("a")); !found || !errors.Is(err, errOvertaken) {
		t.Errorf("a late copy of the clear gave %v; the new key is there: %t", err, found)
	}
}

func TestClearWaitsForTheFoldAndLeavesStripesClosed(t *testing.T) {
	r := newRig(t)
	m := r.machines[0]
	var sequence, generation uint64
	send := func(kind pb.Kind, lane keyspace.Lane, step *peerpb.SaltingOp) *pb.Result {
		sequence++
		op := r.put("a", sequence)
		op.Kind, op.Lane, op.Generation, op.Salting, op.Delta = kind, uint32(lane), generation, step, 1
		return r.write(op)
	}
	step := func(lane keyspace.Lane, step peerpb.SaltingOp_Step) *pb.Result {
		return send(pb.Kind_KIND_SALTING, lane, &peerpb.SaltingOp{Step: step, Stripes: 1, Sum: 1, Adds: 1000})
	}
	send(pb.Kind_KIND_ADD, 0, nil)
	generation = step(0, peerpb.SaltingOp_STEP_BEGIN).Version
	step(keyspace.FirstStripe, peerpb.SaltingOp_STEP_OPEN)
	step(0, peerpb.SaltingOp_STEP_OPENED)

	if err := r.clear(m, m.Epoch); !errors.Is(err, errSalted) || m.Salts[0].Phase != peerpb.SaltRecord_PHASE_SEALING {
		t.Fatalf("got %v, with salts %v", err, m.Salts)
	}
	step(keyspace.FirstStripe, peerpb.SaltingOp_STEP_SEAL)
	step(0, peerpb.SaltingOp_STEP_FOLD)
	if err := r.clear(m, m.Epoch); err != nil {
		t.Fatal(err)
	}
	step(0, peerpb.SaltingOp_STEP_FOLD)
	step(keyspace.FirstStripe, peerpb.SaltingOp_STEP_OPEN)
	if late := send(pb.Kind_KIND_ADD, keyspace.FirstStripe, nil); late.Code != pb.Code_CODE_STRIPE_CLOSED {
		t.Errorf("an add at the stripe, after late steps, gave %v", late)
	}
	if again := send(pb.Kind_KIND_ADD, 0, nil); again.Number != 1 || again.Version <= 1000 {
		t.Errorf("the counter began again as %v", again)
	}
}
