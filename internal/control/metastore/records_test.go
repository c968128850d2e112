package metastore

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/security/redact"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/reason"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// table is a system partition whose scans return one entry a page.
type table struct {
	entries map[string]*pb.Entry
	version uint64
}

func newRecords() Records { return New(&table{entries: map[string]*pb.Entry{}}) }

func (t *table) Do(_ context.Context, op *peerpb.Op) *pb.Result {
	old := t.entries[string(op.GetKey())]
	switch {
	case op.IfVersion != nil && op.GetIfVersion() != old.GetVersion():
		return &pb.Result{Code: pb.Code_CODE_VERSION_MISMATCH}
	case op.GetKind() == pb.Kind_KIND_PUT:
		t.version++
		t.entries[string(op.GetKey())] = &pb.Entry{Key: op.GetKey(), Value: op.GetValue(), Version: t.version}
		return &pb.Result{Version: t.version}
	case op.GetKind() == pb.Kind_KIND_DELETE:
		delete(t.entries, string(op.GetKey()))
	}
	return &pb.Result{Found: old != nil, Value: old.GetValue(), Version: old.GetVersion()}
}

func (t *table) Scan(_ context.Context, scan route.Scan) ([]*pb.Entry, *route.Scan, error) {
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(t.entries)), func(key string) bool { return key < string(scan.Start) || key >= string(scan.End) })
	if len(keys) == 0 {
		return nil, nil, nil
	}
	key := keys[0]
	if scan.Reverse {
		key = keys[len(keys)-1]
		scan.End = []byte(key)
	} else {
		scan.Start = []byte(key + "\x00")
	}
	return []*pb.Entry{t.entries[key]}, &scan, nil
}

func TestAControllerCannotOverwriteItsSuccessor(t *testing.T) {
	records := newRecords()
	old, err := records.SetState(t.Context(), &peerpb.ClusterState{Term: 1}, 0)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := records.SetState(t.Context(), &peerpb.ClusterState{Term: 2}, old); err != nil {
		t.Fatal(err)
	}
	if _, err := records.SetState(t.Context(), &peerpb.ClusterState{Term: 1, LastNode: 9}, old); !errors.Is(err, ErrConflict) {
		t.Errorf("the late write gives error %v", err)
	}
	if state, _, err := records.State(t.Context()); err != nil || state.GetTerm() != 2 {
		t.Errorf("the state is %v (error: %v)", state, err)
	}
}

func TestEventsOfTwoControllersHaveNoGapsAndAreBounded(t *testing.T) {
	records := newRecords()
	journals := []*Journal{{records: records, kept: 5}, {records: records, kept: 5}}
	for i := range 12 {
		if err := journals[i%2].Append(t.Context(), Event{Event: &pb.Event{Partition: uint64(i + 1)}}, version.First+version.Protocol(i%3/2)); err != nil {
			t.Fatal(err)
		}
	}
	for _, test := range []struct {
		after uint64
		limit int
		want  []uint64
	}{{0, 0, []uint64{8, 9, 10, 11, 12}}, {9, 0, []uint64{10, 11, 12}}, {0, 2, []uint64{11, 12}}, {12, 0, nil}, {^uint64(0), 0, nil}} {
		events, err := records.Events(t.Context(), test.after, test.limit)
		var got []uint64
		for _, event := range events {
			if got = append(got, event.GetSequence()); event.GetSequence() != event.GetPartition() {
				t.Errorf("event %d has sequence %d", event.GetPartition(), event.GetSequence())
			}
		}
		if err != nil || !slices.Equal(got, test.want) {
			t.Errorf("after %d with limit %d: got %v (error: %v); want %v", test.after, test.limit, got, err, test.want)
		}
	}
}

func TestAStepComesBackAsItWasRecorded(t *testing.T) {
	records := newRecords()
	step := placement.Step{
		Action: placement.Merge, Partition: 7, Epoch: 9, Range: keyspace.Range{Start: "a", End: "m\xff"}, From: 1, To: 2, Lead: true,
		SplitAt: []keyspace.Address{"b", "c\x00"}, Leaders: []keyspace.NodeID{0, 2}, Diagnosis: hotspot.HotRange, Reason: reason.Format("Because of %s.", keyspace.Encode("shop", 0, []byte("k"))),
		Right: keyspace.Descriptor{ID: 8, Epoch: 3, Range: keyspace.Range{Start: "m\xff", End: "z"}, Replicas: []keyspace.Replica{{Node: 1, ID: 4}}},
	}
	if err := records.RecordStep(t.Context(), step); err != nil {
		t.Fatal(err)
	}
	steps, err := records.Steps(t.Context())
	if err != nil || len(steps) != 1 || reason.Text(steps[0].Reason, func(keyspace.Address) string { return "a key" }) != "Because of a key." {
		t.Fatalf("got %+v (error: %v)", steps, err)
	}
	if steps[0].Reason = step.Reason; !reflect.DeepEqual(steps[0], step) {
		t.Errorf("got %+v", steps[0])
	}
	if err := records.ForgetStep(t.Context(), step); err != nil {
		t.Fatal(err)
	}
	if steps, err := records.Steps(t.Context()); err != nil || len(steps) != 0 {
		t.Errorf("after forgetting it, got %+v (error: %v)", steps, err)
	}
}

func TestAddressesMustBeDiallable(t *testing.T) {
	for address, good := range map[string]bool{
		"127.0.0.1:7400": true, "[::1]:7400": true, "kvd-0.kvd.svc:7400": true,
		"": false, "host": false, ":7400": false, "host:0": false, "host:70000": false, "host:http": false,
		"0.0.0.0:7400": false, "[::]:7400": false, "http://host:7400": false, "a\nb:1": false,
	} {
		if err := CheckAddress(address); (err == nil) != good {
			t.Errorf("%q gives error %v", address, err)
		}
	}
}

func TestEventsOfEitherProtocolAreShownAndRedactedAlike(t *testing.T) {
	key := []byte(`a "secret"`)
	address := keyspace.Encode("shop", 0, key)
	event := Event{
		Event: &pb.Event{Action: "give-up", Tenant: "shop", Key: key}, About: reason.Format("key %s", address),
		Why: reason.Format("In zone %s at %s: %s.", reason.Zone("east"), address, errors.New("no room at "+address.String())),
	}
	const plain = `In zone "east" at shop/"a \"secret\"": no room at shop/"a \"secret\"".`
	for _, active := range []version.Protocol{version.First, version.EventRecords} {
		records := newRecords()
		if err := (&Journal{records: records, kept: 5}).Append(t.Context(), event, active); err != nil {
			t.Fatal(err)
		}
		events, err := records.Events(t.Context(), 0, 0)
		if err != nil || len(events) != 1 {
			t.Fatalf("protocol %d: got %v (error: %v)", active, events, err)
		}
		hidden := events[0].InWords(true)
		if strings.Contains(hidden.String(), "secret") || strings.Count(hidden.String(), redact.Digest(key)) != 4 || !strings.Contains(hidden.Reason, `"east"`) {
			t.Errorf("protocol %d: redacted, it is %v", active, hidden)
		}
		if shown := events[0].InWords(false); shown.Reason != plain || shown.Subject != "key "+address.String() {
			t.Errorf("protocol %d: it is shown as %v", active, shown)
		}
		old, err := list[pb.Event](t.Context(), records, eventPrefix)
		if active == version.First && (err != nil || old[0].Reason != plain || len(old[0].ProtoReflect().GetUnknown()) > 0) {
			t.Errorf("a node of protocol 1 reads %v (error: %v)", old, err)
		}
	}
}
