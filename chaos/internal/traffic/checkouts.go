package traffic

import (
	"context"
	"slices"
	"sync"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

const (
	// Each sale has more buyers than units.
	unitsPerSale, buyersPerSale = 16, 20
	// While a sale is on, a reading gets only this many of its orders, the newest.
	ordersRead = 3
)

// checkouts sells a limited stock. A sale's first key counts the units sold, and the others are its
// orders. Those are put into the flooded sequence, so they get bucketed, and its scans must show them.
type checkouts struct {
	*Traffic

	mu    sync.Mutex
	sales []keySet
}

func (c *checkouts) run(ctx context.Context) {
	c.pace(ctx, txnEvery, 32, func(start func(func())) {
		sale := c.addOrder()
		start(func() { c.write(ctx, c.checkout(sale)) })
		start(func() {
			c.stagger()
			c.do(ctx, c.anySender(), c.shortReading(sale))
		})
	})
}

// addOrder returns the present sale, with a new order as its last key.
func (c *checkouts) addOrder() keySet {
	_, sequence := c.surges.latest(0)
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.sales) == 0 || len(c.sales[len(c.sales)-1].keys) > buyersPerSale {
		sale := c.newKeySet(history.Checkout, laneTenant)
		sale.keys = sale.keys[:1]
		c.sales = append(c.sales, sale)
	}
	sale := &c.sales[len(c.sales)-1]
	sale.keys = append(sale.keys, c.unique(sequence.key(sequence.written)+"-order"))
	return *sale
}

// checkout also writes, now and then, a key whose reads are spread or cached, or a salted counter.
func (c *checkouts) checkout(sale keySet) history.Request {
	calls := []history.Request{
		{Kind: history.Increment, Key: sale.keys[0], Delta: 1, Max: new(int64(unitsPerSale))},
		{Workload: history.Sequence, Kind: history.Put, Key: sale.keys[len(sale.keys)-1]},
	}
	for _, call := range c.remedied() {
		if call.Workload == history.Hot {
			call.Kind, call.Value = history.Put, c.unique("value")
		} else {
			call.Kind, call.Delta = history.Add, c.anyDelta()
		}
		calls = append(calls, call)
	}
	return sale.txn(shuffled(c.random, calls)...)
}

func (c *checkouts) shortReading(sale keySet) history.Request {
	sale.keys = slices.Concat(sale.keys[:1], lastOf(sale.keys[1:], ordersRead))
	return sale.txn(append(sale.reading().Calls, c.remedied()...)...)
}

// remedied sometimes returns gets of other workloads' keys, which may be under a remedy. A salted
// counter is rare among them, since a transaction ends its salting.
func (c *checkouts) remedied() (gets []history.Request) {
	if phase := c.phase(); c.chance(0.3) {
		gets = append(gets, history.Request{Workload: history.Hot, Kind: history.Get, Key: hotKey(phase, c.random.IntN(keysIn(phase))).Key})
	}
	if _, key := c.CounterToSalt(); key != "" && c.chance(0.05) {
		gets = append(gets, history.Request{Workload: history.Counter, Kind: history.Get, Key: key})
	}
	return gets
}

func (c *checkouts) newest() []history.Request {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slicex.Map(lastOf(c.sales, newestKept), keySet.reading)
}

func (c *checkouts) lastReadings() []history.Request { return slicex.Map(c.sales, keySet.reading) }
