package workload

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/heatsink-kv/heatsink/internal/rpc/streams"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// No run exhausts this much stock or money.
	ample           = 1_000_000_000
	largestTransfer = 100
	// Orders sort after all items.
	firstOrder, endOfOrders = "order/", "order0"
)

// Txn takes an amount from a counter, unless that would leave it below 0. In the same transaction it
// writes Order to the key To or, if there is no Order, adds the amount to the counter To.
type Txn struct {
	From, To string
	Amount   int64
	Order    []byte
}

// ErrGaveUp is for a store that retries a transaction after each conflict. It returns this, with nothing
// applied, once RunIsOver. The call counts as refused.
var ErrGaveUp = errors.New("the run ended before the transaction won")

type runKey struct{}

// RunIsOver reports whether the run that made a call is only waiting for its open calls.
func RunIsOver(ctx context.Context) bool {
	r, ok := ctx.Value(runKey{}).(*Run)
	return ok && r.over.Load()
}

// Divide makes a partition begin where the workload's transactions are meant to cross, if it has any.
// The cluster never merges what an operator has split.
func (w *Workload) Divide(ctx context.Context, admin pb.AdminClient) error {
	if !w.crosses {
		return nil
	}
	tenant, key := w.Cut(1, 2)
	if _, err := streams.Collect(admin.SplitPartition(ctx, &pb.SplitPartitionRequest{Tenant: tenant, Key: []byte(key)})); err != nil {
		return fmt.Errorf("split tenant %s at %q: %w", tenant, key, err)
	}
	return nil
}

// take commits a transaction, and keeps the account of the counter that it takes from.
func (c *caller) take(from int, txn Txn) error {
	a := &c.data.accounts[from]
	before := a.settled()
	a.takesBegun.Add(txn.Amount)
	left, applied, err := c.store.Commit(c.ctx, c.data.tenant(), txn)
	switch {
	case refused(err):
		a.refusals.Add(txn.Amount)
		return err
	case err != nil:
		return err
	case !applied:
		a.refusals.Add(txn.Amount)
		return &wrongResult{txn.From, "was said to have run out"}
	}
	a.leftSum.Add(left)
	a.takesDone.Add(txn.Amount)
	before.takes += txn.Amount
	return a.check(txn.From, left, before)
}

// transfer moves money between the two halves of the accounts, in either direction.
func transfer(keys int) traffic {
	next := func(c *caller) error {
		from, to := c.random.IntN(keys/2), keys/2+c.random.IntN(keys-keys/2)
		if c.chance(50) {
			from, to = to, from
		}
		txn := Txn{From: c.data.keys[from], To: c.data.keys[to], Amount: 1 + c.random.Int64N(largestTransfer)}
		return c.data.accounts[to].add(txn.Amount, func() error { return c.take(from, txn) })
	}
	return traffic{next: next, audit: auditTotal, crosses: true}
}

// auditTotal requires the total to hold, even after calls whose outcome is unknown.
func auditTotal(ctx context.Context, store Store, d *dataset, wrong func(error)) error {
	var gained int64
	err := scanCounters(ctx, store, d, wrong, func(i int, value int64) { gained += value - d.accounts[i].opening })
	if err == nil && gained != 0 {
		wrong(&wrongResult{d.keys[0], fmt.Sprintf("and the other accounts have a total that has changed by %d", gained)})
	}
	return err
}

// orders names the orders of a workload's runs. A key is "order/ID/ITEM", and the ids are
// scattered, so that the item is the only hot spot.
type orders struct {
	begun atomic.Uint32
}

func checkout(keys int) traffic {
	o, hot := new(orders), percentile(keys, hotKeyPart)
	next := func(c *caller) error {
		item := c.keyIn(hot, 1)
		key := o.nextKey(c.data.loadID, item)
		return c.take(item, Txn{From: c.data.keys[item], Amount: 1, To: key, Order: makeValue(key, origin{run: c.data.loadID}, defaultValueBytes)})
	}
	return traffic{next: next, audit: o.audit, crosses: true, cut: cutCheckout, hotFirst: hot, hotCount: 1}
}

func (o *orders) nextKey(load runID, item int) string {
	const golden = 0x9e3779b97f4a7c15 // odd, so no two products are equal
	id := (uint64(load)<<32 | uint64(o.begun.Add(1))) * golden
	return fmt.Sprintf("%s%016x/%d", firstOrder, id, item)
}

// cutCheckout gives half of the parts to the items, and the rest to the orders.
func cutCheckout(d *dataset, part, parts int) string {
	ofItems := parts / 2
	if part < ofItems {
		return d.keys[part*len(d.keys)/ofItems]
	}
	return fmt.Sprintf("%s%04x", firstOrder, (part-ofItems)<<16/(parts-ofItems))
}

// audit requires an order for each unit of stock that is gone, even after calls whose outcome is unknown.
func (o *orders) audit(ctx context.Context, store Store, d *dataset, wrong func(error)) error {
	ordered := make([]int64, len(d.keys))
	err := store.Scan(ctx, d.tenant(), Range{Start: firstOrder, End: endOfOrders}, func(key string, value []byte) {
		from, valid := readValue(key, value)
		item, err := strconv.Atoi(key[strings.LastIndexByte(key, '/')+1:])
		if !valid || err != nil || !defaultShape.fits(value) {
			wrong(&wrongResult{key, neverWritten})
		} else if from.run == d.loadID {
			ordered[item]++
		}
	})
	if err != nil {
		return err
	}
	return scanCounters(ctx, store, d, wrong, func(i int, stock int64) {
		if sold := d.accounts[i].opening - stock; sold != ordered[i] {
			wrong(&wrongResult{d.keys[i], fmt.Sprintf("has sold %d units, but has %d orders", sold, ordered[i])})
		} else if err := d.accounts[i].checkCountdown(d.keys[i]); err != nil {
			wrong(err)
		}
	})
}
