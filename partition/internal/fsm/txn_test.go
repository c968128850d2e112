package fsm

import (
	"bytes"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

func increment(key string, delta int64) *peerpb.Write {
	return &peerpb.Write{Kind: pb.Kind_KIND_INCREMENT, Key: []byte(key), Delta: delta, Min: new(int64(-3))}
}

func stepWrite(key string, step *peerpb.TxnStep, calls ...*peerpb.Write) *peerpb.Write {
	return &peerpb.Write{Kind: pb.Kind_KIND_WRITE_STEP, Tenant: tenant, Key: []byte(key), Step: step, Calls: calls}
}

// transfer is one attempt at moving an amount from a key with an intent to the key that decides.
type transfer struct {
	attempt  *peerpb.Attempt
	from, to string
	amount   int64
	// number is the transaction's, which its attempts share.
	number   uint64
	prepared *pb.Result
}

func (r *rig) newTransfer(id, number uint64, from, to string, amount int64) *transfer {
	return &transfer{attempt: &peerpb.Attempt{Id: id, Decider: []byte(address(to)), Began: int64(r.now), ClockEpoch: r.epoch}, from: from, to: to, amount: amount, number: number}
}

func (x *transfer) numbered(op *peerpb.Write, writer, sequence uint64) *peerpb.Write {
	op.Writer, op.Sequence, op.OpenBehind, op.Stamp = writer, sequence, sequence-1, x.attempt.Began
	return op.CloneVT()
}

func (x *transfer) prepare() *peerpb.Write {
	return x.numbered(stepWrite(x.from, &peerpb.TxnStep{Kind: peerpb.TxnStep_KIND_PREPARE, Attempt: x.attempt, Places: []uint32{0}}, increment(x.from, -x.amount)), 2, x.attempt.Id)
}

func (x *transfer) decide() *peerpb.Write {
	prepared := x.prepared.CloneVT()
	if prepared.Code == pb.Code_CODE_OK {
		prepared.Results = append(prepared.Results, new(pb.Result))
	}
	step := &peerpb.TxnStep{Kind: peerpb.TxnStep_KIND_DECIDE, Attempt: x.attempt, Places: []uint32{1}, Prepared: prepared, Intents: [][]byte{[]byte(address(x.from))}}
	return x.numbered(stepWrite(x.to, step, increment(x.to, x.amount)), 1, x.number)
}

func (x *transfer) abort() *peerpb.Write {
	return stepWrite(x.to, &peerpb.TxnStep{Kind: peerpb.TxnStep_KIND_ABORT, Attempt: x.attempt}).CloneVT()
}

func (x *transfer) end(kind peerpb.TxnStep_Kind, key string, commit bool) *peerpb.Write {
	return stepWrite(key, &peerpb.TxnStep{Kind: kind, Endings: []*peerpb.Ending{{Address: []byte(address(key)), Attempt: x.attempt.Id, Commit: commit}}})
}

func (x *transfer) resolve(commit bool) *peerpb.Write {
	return x.end(peerpb.TxnStep_KIND_RESOLVE, x.from, commit)
}

func (x *transfer) forget() *peerpb.Write { return x.end(peerpb.TxnStep_KIND_FORGET, x.to, false) }

func committed(t failer, answer *pb.Result) bool {
	decision := new(peerpb.Decision)
	if err := decision.UnmarshalVT(answer.Value); err != nil || answer.Code != pb.Code_CODE_OK {
		t.Fatalf("the decider answered %v: %v", answer, err)
	}
	return decision.Outcome == peerpb.Decision_OUTCOME_COMMITTED
}

// visible scans every partition as a reader does that asks the deciders.
func (r *rig) visible(reverse bool) map[string]int64 {
	r.commit()
	view := r.store.View()
	defer view.Close()
	values := map[string]int64{}
	for _, m := range r.machines {
		reading := &Reading{Now: r.now, Held: m.Txns.HeldWithin(m.Range), Committed: map[operation.AttemptID]bool{}}
		for _, held := range reading.Held {
			attempt := held.Intent.Attempt
			_, _, key := keyspace.Address(attempt.Decider).Decode()
			reading.Committed[operation.AttemptID(attempt.Id)] = committed(r.t, r.machines[r.owner(string(key))].Txns.LookUp(attempt))
		}
		entries := Scan(view, &peerpb.Op{Tenant: tenant, Scan: &pb.ScanOp{Reverse: reverse}}, &m.State, reading).Entries
		if reverse {
			slices.Reverse(entries)
		}
		for i, entry := range entries {
			if i > 0 && bytes.Compare(entries[i-1].Key, entry.Key) >= 0 {
				r.t.Fatalf("a scan gave %v", entries)
			}
			values[string(entry.Key)], _ = strconv.ParseInt(string(entry.Value), 10, 64)
		}
	}
	return values
}

// Steps of many attempts come in any order, late and again, between splits, merges and restarts. What
// readers see must always be just the transfers that were decided, each once.
func TestTransfersApplyWholeAndOnceInAnyInterleaving(t *testing.T) {
	accounts := []string{"a", "b", "c", "d"}
	rapid.Check(t, func(t *rapid.T) {
		x := &trial{eager: newRig(t), lazy: newRig(t), model: model{now: int64(time.Hour)}}
		apply := func(op *peerpb.Write) *pb.Result {
			var results []*pb.Result
			x.both(func(r *rig) { results = append(results, r.write(op.CloneVT())) })
			if !proto.Equal(results[0], results[1]) {
				t.Fatalf("%v gave %v on one replica and %v on the other", op, results[0], results[1])
			}
			return results[0]
		}
		want, firstResults := map[string]int64{}, map[uint64]*pb.Result{}
		var all []*transfer
		decideSent, resolved := map[*transfer]bool{}, map[*transfer]bool{}
		begin := func(number uint64, from, to string, amount int64) {
			x.both(func(*rig) {})
			one := x.eager.newTransfer(uint64(len(all)+1), number, from, to, amount)
			all = append(all, one)
		}
		pick := func(t *rapid.T) *transfer {
			return all[len(all)-1-rapid.IntRange(0, min(len(all)-1, 3)).Draw(t, "attempt")]
		}
		prepare := func(one *transfer) {
			if result := apply(one.prepare()); operation.Final(result) {
				if one.prepared != nil {
					t.Fatalf("attempt %d was prepared twice", one.attempt.Id)
				}
				one.prepared = result
			}
		}
		decide := func(one *transfer) {
			if one.prepared == nil || decideSent[one] {
				return
			}
			decideSent[one] = true
			result := apply(one.decide())
			if first := firstResults[one.number]; !operation.Final(result) {
				return
			} else if repeated := result.Repeated; repeated != (first != nil) {
				t.Fatalf("transaction %d gave %v after %v", one.number, result, first)
			} else if result.Repeated = false; repeated && !proto.Equal(first, result) {
				t.Fatalf("transaction %d gave %v, and now %v", one.number, first, result)
			} else if repeated {
				return
			}
			firstResults[one.number] = result
			if fits := want[one.from]-one.amount >= -3; fits != (result.Code == pb.Code_CODE_OK) {
				t.Fatalf("moving %d from %d gave %v", one.amount, want[one.from], result)
			} else if fits {
				want[one.from], want[one.to] = want[one.from]-one.amount, want[one.to]+one.amount
			}
		}
		settle := func(one *transfer) {
			apply(one.resolve(committed(t, apply(one.abort()))))
			resolved[one] = true
		}
		atKey := func(step func(*rig, string)) func(*rapid.T) {
			return func(t *rapid.T) {
				key := rapid.SampledFrom(accounts).Draw(t, "at")
				x.both(func(r *rig) { r.commit(); step(r, key) })
			}
		}
		begin(1, "a", "b", 1)
		t.Repeat(map[string]func(*rapid.T){
			"begin": func(t *rapid.T) {
				pair := rapid.Permutation(accounts).Draw(t, "accounts")
				begin(uint64(len(all)+1), pair[0], pair[1], rapid.Int64Range(1, 3).Draw(t, "amount"))
				if rapid.Bool().Draw(t, "prepared at once") {
					prepare(all[len(all)-1])
				}
			},
			"retry":   func(t *rapid.T) { old := pick(t); begin(old.number, old.from, old.to, old.amount) },
			"prepare": func(t *rapid.T) { prepare(pick(t)) },
			"decide":  func(t *rapid.T) { one := pick(t); prepare(one); decide(one) },
			"settle":  func(t *rapid.T) { settle(pick(t)) },
			"forget": func(t *rapid.T) {
				if one := pick(t); resolved[one] {
					apply(one.forget())
				}
			},
			"wait": func(t *rapid.T) {
				x.now += int64(rapid.SampledFrom([]time.Duration{time.Second, decideWindow}).Draw(t, "time"))
			},
			"split":   atKey((*rig).split),
			"merge":   atKey((*rig).mergeLeft),
			"restart": func(*rapid.T) { x.lazy.reload() },
			"": func(t *rapid.T) {
				if got := x.eager.visible(len(all)%2 == 0); !maps.Equal(got, want) {
					t.Fatalf("readers see %v, want %v", got, want)
				}
			},
		})
		x.now += int64(2 * decideWindow)
		for _, one := range all {
			settle(one)
			apply(one.forget())
		}
		if !bytes.Equal(x.eager.contents(), x.lazy.contents()) {
			t.Fatalf("the replicas differ")
		}
		x.lazy.reload()
		for _, m := range slices.Concat(x.eager.machines, x.lazy.machines) {
			if m.Txns.Intents.Any() || m.Txns.Decisions.Any() {
				t.Fatalf("partition %d still has intents or decisions", m.ID)
			}
		}
	})
}

func wantCode(t *testing.T, what string, result *pb.Result, code pb.Code) *pb.Result {
	t.Helper()
	if result.Code != code {
		t.Fatalf("%s gave %v, want %s", what, result, code)
	}
	return result
}

func TestAnAbortedAttemptStaysAbortedOnceItsMarkerIsGone(t *testing.T) {
	for name, passTime := range map[string]func(*rig){
		"the window ends":       func(r *rig) { r.now = r.now.Add(decideWindow + 1) },
		"the clock is set back": func(r *rig) { r.now, r.epoch = r.now.Add(-time.Second), r.epoch+1 },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.split("b")
			x := r.newTransfer(1, 1, "a", "b", 1)
			if committed(t, r.write(x.abort())) {
				t.Fatal("an attempt that was never decided has committed")
			}
			r.write(x.forget())
			x.prepared = wantCode(t, "a late prepare", r.write(x.prepare()), pb.Code_CODE_OK)
			wantCode(t, "a decide after an early forget", r.write(x.decide()), pb.Code_CODE_START_OVER)
			passTime(r)
			r.write(x.forget())
			if r.commit(); r.machines[1].Txns.Decisions.Any() {
				t.Fatal("the marker is still there")
			}
			if result := r.write(x.decide()); operation.Final(result) || len(r.visible(false)) > 0 {
				t.Fatalf("a decide after the marker gave %v, and readers see %v", result, r.visible(false))
			}
		})
	}
}

func TestARepeatedPrepareLaysNoSecondIntent(t *testing.T) {
	r := newRig(t)
	r.split("b")
	x := r.newTransfer(1, 1, "a", "b", 1)
	x.prepared = r.write(x.prepare())
	r.write(x.decide())
	r.write(x.resolve(true))
	wantCode(t, "the repeat", r.write(x.prepare()), pb.Code_CODE_START_OVER)
	if got := r.visible(false); !maps.Equal(got, map[string]int64{"a": -1, "b": 1}) || r.machines[0].Txns.Intents.Any() {
		t.Fatalf("readers see %v, and there is an intent: %t", got, r.machines[0].Txns.Intents.Any())
	}
}

func TestAnIntentCountsAsARecord(t *testing.T) {
	r := newRig(t)
	r.split("b")
	put := &peerpb.Write{Kind: pb.Kind_KIND_PUT, Tenant: tenant, Key: []byte("a"), Value: []byte("5"), Ttl: int64(time.Second), Writer: 9, Sequence: 1, Stamp: int64(r.now)}
	r.write(put)
	expiring, creating := r.newTransfer(1, 1, "a", "b", 1), r.newTransfer(2, 2, "aa", "b", 1)
	r.write(expiring.prepare())
	r.write(creating.prepare())
	put.Sequence++
	wantCode(t, "a put", r.write(put), pb.Code_CODE_LOCKED)

	r.now = r.now.Add(2 * time.Second)
	m := r.machines[0]
	r.entry(m).Sweep(&peerpb.Sweep{Addresses: [][]byte{[]byte(address("a"))}})
	if got := r.visible(false); got["a"] != 5 {
		t.Fatalf("past its expiry, readers see %v", got)
	}
	view := r.store.View()
	defer view.Close()
	if err := r.entry(m).Bucket(&peerpb.Bucket{Start: []byte(address("a0")), End: []byte(address("az")), Lanes: 2}, view); err == nil {
		t.Fatal("a span was made over an intent")
	}
	if _, err := r.entry(m).Clear(&peerpb.Clear{Tenant: tenant, Epoch: uint64(m.Epoch)}); err == nil {
		t.Fatal("a tenant with intents was cleared")
	}
	if r.write(expiring.resolve(false)); len(r.visible(false)) > 0 {
		t.Fatalf("after the abort, readers see %v", r.visible(false))
	}
}

func TestClearingATenantKeepsItsDecisions(t *testing.T) {
	r := newRig(t)
	r.split("b")
	x := r.newTransfer(1, 1, "a", "b", 1)
	r.write(x.abort())
	r.commit()
	m := r.machines[1]
	if _, err := r.entry(m).Clear(&peerpb.Clear{Tenant: tenant, Epoch: uint64(m.Epoch)}); err != nil {
		t.Fatal(err)
	}
	r.reload()
	x.prepared = r.write(x.prepare())
	wantCode(t, "the decide", r.write(x.decide()), pb.Code_CODE_START_OVER)
}

func TestALargeResultIsRepeatedOrElseUnknown(t *testing.T) {
	r := newRig(t)
	value := []byte(strings.Repeat("v", 1000))
	op := stepWrite("a", &peerpb.TxnStep{Kind: peerpb.TxnStep_KIND_DECIDE},
		&peerpb.Write{Kind: pb.Kind_KIND_PUT, Key: []byte("a"), Value: value}, &peerpb.Write{Kind: pb.Kind_KIND_GET, Key: []byte("a")}, increment("n", 1))
	op.Writer, op.Sequence, op.Stamp = 1, 1, int64(r.now)
	first := r.write(op.CloneVT())
	r.reload()
	if again := r.write(op.CloneVT()); !again.Repeated || !bytes.Equal(again.Results[1].Value, value) || again.Results[0].Version != first.Results[0].Version {
		t.Fatalf("the repeat gave %v", again)
	}
	r.now += storage.Timestamp(largeResultLife)
	wantCode(t, "a late repeat", r.write(op.CloneVT()), pb.Code_CODE_BAD_STAMP)
	if got := r.visible(false)["n"]; got != 1 {
		t.Fatalf("the transaction was applied %d times", got)
	}
}

func TestChangesWithoutANewVersionAreNoticed(t *testing.T) {
	for _, kind := range []pb.Kind{pb.Kind_KIND_DELETE, pb.Kind_KIND_EXPIRE} {
		r := newRig(t)
		op := &peerpb.Write{Kind: pb.Kind_KIND_PUT, Tenant: tenant, Key: []byte("a"), Writer: 1, Sequence: 1, Stamp: int64(r.now)}
		m := r.machines[0]
		start := m.Applied
		if r.write(op); m.Txns.Unversioned.After(start, address("a")) {
			t.Fatal("a put was taken for such a change")
		}
		op.Kind, op.Sequence = kind, 2
		if r.write(op); !m.Txns.Unversioned.After(start, address("a")) || m.Txns.Unversioned.After(m.Applied, address("a")) {
			t.Fatalf("%s was not noted at its index", kind)
		}
		if r.reload(); !r.machines[0].Txns.Unversioned.After(start, address("a")) {
			t.Fatalf("%s was forgotten in a restart", kind)
		}
	}
}

func TestOneEntryReadsABoundedAmount(t *testing.T) {
	r := newRig(t)
	sequence := uint64(0)
	numbered := func(op *peerpb.Write) *peerpb.Write {
		sequence++
		op.Tenant, op.Writer, op.Sequence, op.Stamp = tenant, 1, sequence, int64(r.now)
		return op
	}
	var expires []*peerpb.Write
	for _, key := range []string{"a", "b", "c", "d"} {
		r.write(numbered(&peerpb.Write{Kind: pb.Kind_KIND_PUT, Key: []byte(key), Value: make([]byte, operation.MaxValueBytes)}))
		expires = append(expires, &peerpb.Write{Kind: pb.Kind_KIND_EXPIRE, Key: []byte(key), Ttl: int64(time.Hour)})
	}
	decide := &peerpb.TxnStep{Kind: peerpb.TxnStep_KIND_DECIDE}
	wantCode(t, "changing the expiry of 4 MiB", r.write(numbered(stepWrite("a", decide, expires...))), pb.Code_CODE_INVALID)
	for name, op := range map[string]*peerpb.Write{
		"transactions": stepWrite("a", decide, &peerpb.Write{Kind: pb.Kind_KIND_GET, Key: []byte("a")}, increment("n", 1)),
		"expires":      expires[0],
	} {
		m, taken := r.entry(r.machines[0]), 0
		for range 100 {
			result := new(pb.Result)
			if m.Write(numbered(op.CloneVT()), result); result.Code != pb.Code_CODE_BUSY {
				taken++
			}
		}
		if want := maxLoadedBytes / operation.MaxValueBytes; taken != want || !m.HoldsMuch() {
			t.Errorf("one entry took %d %s, want %d", taken, name, want)
		}
	}
}

func TestOnlyATransactionThatWritesStoresALargeResult(t *testing.T) {
	r := newRig(t)
	r.write(&peerpb.Write{Kind: pb.Kind_KIND_PUT, Tenant: tenant, Key: []byte("a"), Value: make([]byte, 1000), Writer: 1, Sequence: 1, Stamp: int64(r.now)})
	op := stepWrite("a", &peerpb.TxnStep{Kind: peerpb.TxnStep_KIND_DECIDE, ReadOnly: true}, &peerpb.Write{Kind: pb.Kind_KIND_GET, Key: []byte("a")})
	op.Writer, op.Sequence, op.Stamp = 1, 2, int64(r.now)
	wantCode(t, "the reading", r.write(op), pb.Code_CODE_OK)
	if row := r.machines[0].records.remembered(LargeResultRow(address("a"), 1, 2)); row != nil {
		t.Fatalf("%d bytes were stored", row.SizeVT())
	}
}
