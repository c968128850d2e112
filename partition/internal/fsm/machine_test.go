package fsm

import (
	"bytes"
	"log/slog"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

const tenant = "t"

func address(key string) keyspace.Address { return keyspace.Encode(tenant, 0, []byte(key)) }

type failer interface {
	Fatalf(string, ...any)
	Cleanup(func())
}

// rig is one node's replicas of all partitions, in order.
type rig struct {
	t        failer
	store    *storage.Store
	machines []*Machine
	now      storage.Timestamp
	lastID   uint64
	epoch    uint32
	rules    version.Protocol
}

func newRig(t failer) *rig {
	store, err := storage.Open(storage.Options{Dir: "data", FS: vfs.NewMem(), MemoryBytes: 8 << 20, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() { _ = store.Close() })
	first := New(store, 1, Newborn(keyspace.Descriptor{ID: 2, Range: keyspace.UserRange, Epoch: 1}))
	return &rig{t: t, store: store, machines: []*Machine{first}, now: storage.Timestamp(time.Hour), lastID: 2, rules: version.This.Newest}
}

// entry begins the next entry of a partition.
func (r *rig) entry(m *Machine) *Machine {
	m.Advance(m.Applied+1, 1, &peerpb.Command{Time: int64(r.now), Version: r.rules.Field(), ClockEpoch: r.epoch})
	return m
}

func (r *rig) owner(key string) int {
	return slices.IndexFunc(r.machines, func(m *Machine) bool { return m.Range.Contains(address(key)) })
}

func (r *rig) write(op *peerpb.Write) *pb.Result {
	result := new(pb.Result)
	r.entry(r.machines[r.owner(string(op.Key))]).Write(op, result)
	result.Message = ""
	return result
}

func (r *rig) load(id keyspace.PartitionID) *Machine {
	view := r.store.View()
	defer view.Close()
	return Load(r.store, view, id)
}

func (r *rig) commit() {
	for _, m := range r.machines {
		m.Commit(false)
	}
}

func (r *rig) reload() {
	r.commit()
	for i, m := range r.machines {
		r.machines[i] = r.load(m.ID)
	}
}

func (r *rig) split(key string) {
	i := r.owner(key)
	parent := r.entry(r.machines[i])
	r.lastID++
	if child, ok := parent.Split(&peerpb.Split{Epoch: uint64(parent.Epoch), At: []byte(address(key)), Child: r.lastID}); ok {
		parent.Seed(child, false)
		parent.Commit(false)
		r.machines = slices.Insert(r.machines, i+1, r.load(child.ID))
	}
}

// beginMerge returns the freeze that the attempt needs of the right partition.
func (r *rig) beginMerge(left, right *Machine) *peerpb.Freeze {
	if !r.entry(left).BeginMerge(&peerpb.BeginMerge{Epoch: uint64(left.Epoch), Right: right.Descriptor.Proto()}) {
		r.t.Fatalf("%+v refused to merge with %+v", left.State, right.State)
	}
	return &peerpb.Freeze{Epoch: uint64(right.Epoch), Left: uint64(left.ID), Attempt: uint64(left.Applied)}
}

func (r *rig) mergeLeft(key string) {
	i := r.owner(key)
	if i == 0 {
		return
	}
	left, right := r.machines[i-1], r.machines[i]
	freeze := r.beginMerge(left, right)
	r.entry(right).Freeze(freeze)
	right.Commit(false)
	r.entry(left).Absorb(r.load(right.ID), right.Applied)
	left.Commit(false)
	r.machines = slices.Delete(r.machines, i, i+1)
}

// sweep names all keys to every partition, as a leader with an outdated view might.
func (r *rig) sweep() {
	sweep := new(peerpb.Sweep)
	for _, key := range append([]string{"stock"}, keys...) {
		sweep.Addresses = append(sweep.Addresses, []byte(address(key)))
		for _, id := range requestIDs {
			sweep.Requests = append(sweep.Requests, &peerpb.RequestKey{Address: []byte(address(key)), Id: []byte(id)})
		}
	}
	for _, m := range r.machines {
		r.entry(m).Sweep(sweep)
	}
}

// contents is all that replicas must agree on.
func (r *rig) contents() (all []byte) {
	r.commit()
	view := r.store.View()
	defer view.Close()
	for _, m := range r.machines {
		stored := r.load(m.ID)
		head, _ := (&peerpb.SnapshotChunk{Header: &peerpb.SnapshotHeader{State: stored.State.Proto()}, Dedup: stored.Dedup()}).MarshalVT()
		all = append(all, head...)
	}
	for rows := range view.Chunks(keyspace.UserRange) {
		all = append(all, rows...)
	}
	return all
}

// trial gives the same entries to a model, to a replica that commits each by itself,
// and to one that commits and restarts at random.
type trial struct {
	model
	eager, lazy *rig
	sent        []firstRequest
}

func (x *trial) both(step func(*rig)) {
	x.eager.now, x.lazy.now = storage.Timestamp(x.now), storage.Timestamp(x.now)
	step(x.eager)
	step(x.lazy)
	x.eager.commit()
}

func (x *trial) apply(t *rapid.T, op *peerpb.Write) *pb.Result {
	var results []*pb.Result
	x.both(func(r *rig) { results = append(results, r.write(op)) })
	if !proto.Equal(results[0], results[1]) {
		t.Fatalf("%v gave %v on one replica and %v on the other", op, results[0], results[1])
	}
	return results[0]
}

func (x *trial) call(t *rapid.T, request *peerpb.Write) {
	op := request.CloneVT()
	op.Writer, op.Sequence, op.OpenBehind, op.Stamp = 1, uint64(len(x.sent)+1), uint64(len(x.sent)), x.now
	got := x.apply(t, op)
	if want := x.write(request, got.Version); !proto.Equal(got, want) {
		t.Fatalf("%v gave %v, want %v", op, got, want)
	}
	x.sent = append(x.sent, firstRequest{op, got, x.now})
}

func (x *trial) earlier(t *rapid.T) firstRequest {
	return x.sent[rapid.IntRange(0, len(x.sent)-1).Draw(t, "earlier write")]
}

func (x *trial) repeatAttempt(t *rapid.T) {
	first := x.earlier(t)
	got := x.apply(t, first.op)
	if forgotten := x.now > first.at+int64(10*time.Minute) && got.Code == pb.Code_CODE_BAD_STAMP; !forgotten && !proto.Equal(got, first.result) {
		t.Fatalf("%v gave %v, and now %v", first.op, first.result, got)
	}
}

func (x *trial) repeatCall(t *rapid.T) {
	op := x.earlier(t).op.CloneVT()
	op.Writer, op.Sequence, op.OpenBehind, op.Stamp = 0, 0, 0, 0
	x.call(t, op)
}

func (x *trial) sweep(t *rapid.T) {
	x.both((*rig).sweep)
	view := x.eager.store.View()
	defer view.Close()
	for _, key := range keys {
		_, stored := x.eager.store.Get(address(key))
		if _, live := x.live(key); stored != live {
			t.Fatalf("after a sweep, %s is stored: %t, but live: %t", key, stored, live)
		}
	}
	for a, due := range view.Expiries(keyspace.UserRange) {
		if record, _ := x.eager.store.Get(a); record.ExpireTime != due {
			t.Fatalf("after a sweep, %s is still indexed as due at %d", a, due)
		}
	}
	for request, row := range view.Requests(storage.Request{Address: keyspace.UserRange.Start}, keyspace.UserRange.End) {
		if row.ExpireTime <= x.now {
			t.Fatalf("after a sweep, %v is still remembered", request)
		}
	}
}

func (x *trial) compare(t *rapid.T) {
	view := x.eager.store.View()
	defer view.Close()
	index := maps.Collect(view.Expiries(keyspace.UserRange))
	for _, key := range keys {
		got, _ := x.eager.store.Get(address(key))
		if got.ExpireTime != 0 && index[address(key)] != got.ExpireTime {
			t.Fatalf("%s expires but is not indexed so", key)
		}
		if got.Expired(storage.Timestamp(x.now)) {
			got = storage.Record{}
		}
		if want, _ := x.live(key); got.Version != want.Version || got.ExpireTime != want.ExpireTime || !bytes.Equal(got.Value, want.Value) {
			t.Fatalf("%s is %+v, want %+v", key, got, want)
		}
	}
}

func TestMachineBehavesLikeAMapHoweverEntriesAreBatched(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		x := &trial{eager: newRig(t), lazy: newRig(t), model: model{
			now: int64(time.Hour), records: map[string]storage.Record{}, requests: map[[2]string]firstRequest{}, highest: map[string]uint64{},
		}}
		writes := func(t *rapid.T) {
			for range rapid.IntRange(1, 6).Draw(t, "writes") {
				x.call(t, x.drawOp(t))
			}
		}
		atKey := func(step func(*rig, string)) func(*rapid.T) {
			return func(t *rapid.T) {
				key := rapid.SampledFrom(keys).Draw(t, "at")
				x.both(func(r *rig) { step(r, key) })
			}
		}
		writes(t)
		t.Repeat(map[string]func(*rapid.T){
			"": x.compare, "call": writes, "call more": writes, "repeat an attempt": x.repeatAttempt, "repeat a call": x.repeatCall,
			"sweep": x.sweep, "split": atKey((*rig).split), "merge": atKey((*rig).mergeLeft),
			"restart": func(*rapid.T) { x.lazy.reload() },
			"pass time": func(t *rapid.T) {
				x.now += int64(rapid.SampledFrom([]time.Duration{time.Second - 1, time.Second, time.Minute, 10 * time.Minute}).Draw(t, "time"))
			},
		})
		if eager, lazy := x.eager.contents(), x.lazy.contents(); !bytes.Equal(eager, lazy) {
			t.Fatalf("the replicas differ:\n%q\n%q", eager, lazy)
		}
	})
}

func (r *rig) put(key string, sequence uint64) *peerpb.Write {
	return &peerpb.Write{Kind: pb.Kind_KIND_PUT, Tenant: tenant, Key: []byte(key), Writer: 1, Sequence: sequence, Stamp: int64(r.now)}
}

func TestTimeNeverGoesBack(t *testing.T) {
	r := newRig(t)
	r.write(r.put("a", 1))
	latest := r.now
	r.now = r.now.Add(-time.Minute)
	op := r.put("a", 2)
	op.Ttl = 1
	if got := r.write(op); got.ExpireTime != int64(latest)+1 {
		t.Errorf("got %v, want an expiry counted from %d", got, latest)
	}
}

func TestStampFromTheFutureIsRefusedWithOneThatWorks(t *testing.T) {
	r := newRig(t)
	op := r.put("a", 1)
	op.Stamp += int64(time.Hour)
	refused := r.write(op)
	op.Stamp = refused.Stamp
	if again := r.write(op); refused.Code != pb.Code_CODE_BAD_STAMP || again.Code != pb.Code_CODE_OK || again.Version != 1 {
		t.Errorf("got %v and then %v", refused, again)
	}
}

func TestWriteThatASplitOvertookIsMisrouted(t *testing.T) {
	r := newRig(t)
	r.split("m")
	var result pb.Result
	r.entry(r.machines[0]).Write(r.put("z", 1), &result)
	r.commit()
	if _, stored := r.store.Get(address("z")); stored || result.Code != pb.Code_CODE_MISROUTED {
		t.Errorf("got %v; stored: %t", &result, stored)
	}
}

func TestMergeThatWasGivenUpNeverCommitsAndThawsTheRight(t *testing.T) {
	r := newRig(t)
	r.split("m")
	left, right := r.machines[0], r.machines[1]
	freeze := r.beginMerge(left, right)
	r.entry(right).Freeze(freeze)
	r.entry(right).Thaw(&peerpb.Freeze{Epoch: freeze.Epoch, Left: freeze.Left, Attempt: freeze.Attempt - 1})
	if got := r.write(r.put("z", 1)); got.Code != pb.Code_CODE_BUSY {
		t.Errorf("a frozen partition, after another attempt's thaw, gave %v", got)
	}
	if r.split("c"); len(r.machines) != 2 {
		t.Error("the left split in the middle of its merge")
	}
	attempt := keyspace.Index(freeze.Attempt)
	if left.ForgetMerge(attempt) || !left.GiveUpMerge(attempt) || left.MayAbsorb(attempt) {
		t.Error("an attempt must be given up before it is forgotten, and then never commit")
	}
	r.entry(right).Thaw(freeze)
	if got := r.write(r.put("z", 1)); got.Code != pb.Code_CODE_OK || !left.ForgetMerge(attempt) || !left.Steady() {
		t.Errorf("after the thaw a write gave %v, and the left is %+v", got, left.State)
	}
}

func TestFreezeThatComesAfterItsThawIsRefused(t *testing.T) {
	r := newRig(t)
	r.split("m")
	right := r.machines[1]
	freeze := r.beginMerge(r.machines[0], right)
	r.entry(right).Thaw(freeze)
	if r.entry(right).Freeze(freeze) || !right.Steady() {
		t.Error("the partition froze, and nobody will thaw it")
	}
}
