package usage

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

var start = time.Unix(1e9, 0)

func everyNode(keyspace.NodeID) bool { return true }

// rig is some nodes, a controller and the pages that it has stored.
type rig struct {
	meters   [3]Meter
	outboxes [3]*Outbox
	anew     [3]bool
	ledger   *Ledger
	disk     map[uint32]*peerpb.UsagePage
}

func (r *rig) report(i int, arrives, answered bool) {
	batches := r.outboxes[i].Next(start, r.anew[i])
	if r.anew[i] = !arrives || !answered; !arrives {
		return
	}
	if receipt := r.ledger.Add(keyspace.NodeID(i+1), batches); answered {
		r.outboxes[i].Settle(receipt)
	}
}

// store writes the pages that survives picks, and reports whether that was all.
func (r *rig) store(survives func() bool) bool {
	pages, stored := r.ledger.Unstored(everyNode)
	all := true
	for _, page := range pages {
		if survives() {
			r.disk[page.GetNumber()] = page
		} else {
			all = false
		}
	}
	if all {
		stored()
	}
	return all
}

func (r *rig) replaceController() {
	r.ledger, r.anew = NewLedger(slices.Collect(maps.Values(r.disk))), [3]bool{true, true, true}
}

func TestEveryOperationIsCountedOnceThroughLostReportsRestartsAndTornStores(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		r := &rig{ledger: NewLedger(nil), disk: map[uint32]*peerpb.UsagePage{}}
		for i := range r.outboxes {
			r.outboxes[i] = NewOutbox(&r.meters[i], nil, start)
		}
		want := map[keyspace.Tenant]Counts{}
		for range 400 {
			switch i, tenant := random.IntN(3), keyspace.Tenant(fmt.Sprint("t", random.IntN(20))); random.IntN(12) {
			case 0:
				r.outboxes[i].Collect(start)
				r.outboxes[i], r.anew[i] = NewOutbox(&r.meters[i], r.outboxes[i].Saved(), start), true
			case 1:
				if !r.store(func() bool { return random.IntN(8) > 0 }) {
					r.replaceController()
				}
			case 2, 3, 4, 5:
				r.report(i, random.IntN(5) > 0, random.IntN(5) > 0)
			default:
				r.meters[i].Served(tenant, true, 2, 30)
				r.meters[i].Served(tenant, false, 1, 7)
				r.meters[i].Refused(tenant, 3)
				want[tenant] = want[tenant].plus(Counts{Reads: 1, Writes: 2, ReadBytes: 7, WriteBytes: 30, Refused: 3})
			}
		}
		for i := range 9 {
			r.report(i%3, true, true)
			r.store(func() bool { return true })
		}
		for i, outbox := range r.outboxes {
			if r.report(i, true, true); len(outbox.Saved().GetBatches()) > 0 {
				t.Errorf("seed %d: node %d keeps batches that are stored", seed, i+1)
			}
		}
		r.replaceController()
		if got := r.ledger.Accounts(); !maps.EqualFunc(got, want, func(a Account, c Counts) bool { return a.Counts == c }) {
			t.Fatalf("seed %d: the accounts are %v, want %v", seed, got, want)
		}
	}
}

func TestAMeterLosesNothingWhileItIsDrained(t *testing.T) {
	const callers, calls = 4, 20000
	var meter Meter
	var all sync.WaitGroup
	for range callers {
		all.Go(func() {
			for i := range calls {
				meter.Served(keyspace.Tenant(fmt.Sprint(i%50)), false, 1, 0)
			}
		})
	}
	done := make(chan struct{})
	go func() { all.Wait(); close(done) }()
	var reads uint64
	for running := true; running; {
		select {
		case <-done:
			running = false
		default:
		}
		for _, counts := range meter.drain() {
			reads += counts.Reads
		}
	}
	if reads != callers*calls {
		t.Errorf("%d reads were counted, want %d", reads, callers*calls)
	}
}

func TestTenantsPastTheBoundsAreSummedAsOthers(t *testing.T) {
	const rounds, perRound = 5, maxMetered + 500
	var meter Meter
	outbox, ledger := NewOutbox(&meter, nil, start), NewLedger(nil)
	for round := range rounds {
		for i := range perRound {
			meter.Served(keyspace.Tenant(fmt.Sprint(round, "-", i)), false, 1, 0)
		}
		if size := meter.size.Load(); size > maxMetered+1 {
			t.Fatalf("the meter holds %d tenants", size)
		}
		for batches := outbox.Next(start, false); len(batches) > 0; batches = outbox.Next(start, false) {
			receipt := ledger.Add(1, batches)
			receipt.Stored = receipt.Received
			outbox.Settle(receipt)
		}
	}
	var reads uint64
	accounts := ledger.Accounts()
	for _, a := range accounts {
		reads += a.Reads
	}
	if reads != rounds*perRound || len(accounts) > pageCount*pageAccounts+1 {
		t.Errorf("%d accounts have %d reads, want %d", len(accounts), reads, rounds*perRound)
	}
}

func TestStorageIsChargedOverARestartAndIdleAccountsClose(t *testing.T) {
	ledger, sizes := NewLedger(nil), map[keyspace.Tenant]Size{"shop": {Bytes: 100}}
	ledger.Charge(start, sizes)
	ledger.Charge(start.Add(time.Hour), sizes)
	pages, _ := ledger.Unstored(everyNode)
	ledger = NewLedger(pages)
	ledger.Charge(start.Add(3*time.Hour), sizes)
	ledger.Charge(start.Add(retention), nil)
	if got := ledger.Accounts()["shop"].ByteHours; got != 300 {
		t.Errorf("%v byte-hours, want 300", got)
	}
	if ledger.Charge(start.Add(retention+4*time.Hour), nil); len(ledger.Accounts()) > 0 {
		t.Errorf("past their retention, the accounts are %v", ledger.Accounts())
	}
}

func TestALateBatchDoesNotReviveADeletedTenant(t *testing.T) {
	ledger := NewLedger(nil)
	ledger.Deleted("shop", start.Add(time.Second))
	ledger.Deleted("misspelt", start)
	ledger.Add(1, []*peerpb.UsageBatch{{Sequence: 1, Since: start.UnixNano(), Tenants: []*peerpb.UsageCounts{{Tenant: "shop", Writes: 1}}}})
	if all := ledger.Accounts(); len(all) != 1 || all["shop"].Writes != 1 || !all["shop"].Written.IsZero() {
		t.Errorf("the accounts are %v", all)
	}
}

func TestSizesFollowASplit(t *testing.T) {
	estimate := func(start, end keyspace.Address, epoch uint64, tenant string, bytes int64) *peerpb.SizeEstimate {
		return &peerpb.SizeEstimate{Start: []byte(start), End: []byte(end), Epoch: epoch, Tenants: []*peerpb.TenantSize{{Tenant: tenant, SizeBytes: bytes, Keys: 1}}}
	}
	var sizes Sizes
	want := func(when string, bytes int64, complete bool, largest ...keyspace.Tenant) {
		t.Helper()
		if sizes.Bytes() != bytes || sizes.Complete() != complete || !slices.Equal(sizes.Largest(), largest) {
			t.Errorf("%s: %d bytes, complete: %t, largest: %v", when, sizes.Bytes(), sizes.Complete(), sizes.Largest())
		}
	}
	all := keyspace.UserRange
	sizes.Take(estimate(all.Start, all.End, 1, "a", 30))
	want("whole", 30, true, "a")
	sizes.Take(estimate(all.Start, "m", 2, "a", 10))
	want("one half", 10, false, "a")
	sizes.Take(estimate("m", all.End, 2, "z", 20))
	sizes.Take(estimate(all.Start, all.End, 1, "a", 30))
	want("both halves, and a late estimate of the whole", 30, true, "z", "a")
}
