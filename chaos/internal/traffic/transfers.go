package traffic

import (
	"context"
	"sync"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

const (
	// Accounts begin absent, which counts as 0, and may go down to -overdraft. So a bank's total is 0.
	overdraft = 100
	// A bank is replaced after this many transfers, so that few of them have an unknown outcome.
	transfersPerBank = 25
)

// transfers moves amounts between the accounts of a bank, and reads all of them at once.
type transfers struct {
	*Traffic

	mu    sync.Mutex
	banks []keySet
	ticks int
}

func (t *transfers) run(ctx context.Context) {
	t.pace(ctx, txnEvery, 32, func(start func(func())) {
		bank := t.present()
		start(func() { t.write(ctx, t.transfer(bank)) })
		start(func() {
			t.stagger()
			t.do(ctx, t.anySender(), bank.reading())
		})
		if t.chance(0.2) { // it meets the first, perhaps in a deadlock
			start(func() { t.write(ctx, t.transfer(bank)) })
		}
	})
}

func (t *transfers) present() keySet {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ticks%transfersPerBank == 0 {
		// The first is in the hashed tenant, whose keys are in several partitions from the start.
		byTurns := []string{hashedTenant, laneTenant, plainTenant, laneTenant}
		t.banks = append(t.banks, t.newKeySet(history.Transfer, byTurns[len(t.banks)%len(byTurns)]))
	}
	t.ticks++
	return t.banks[len(t.banks)-1]
}

// transfer pays from one account to one or two others, with its calls in any order.
func (t *transfers) transfer(bank keySet) history.Request {
	accounts := t.random.Perm(len(bank.keys))
	calls := []history.Request{{Kind: history.Increment, Key: bank.keys[accounts[0]], Min: new(int64(-overdraft))}}
	for _, to := range accounts[1 : 2+t.random.IntN(2)] {
		amount := 1 + t.random.Int64N(overdraft/3)
		calls[0].Delta -= amount
		calls = append(calls, history.Request{Kind: pick(t.random, []history.Kind{history.Add, history.Increment}), Key: bank.keys[to], Delta: amount})
	}
	return bank.txn(shuffled(t.random, calls)...)
}

func (t *transfers) newest() []history.Request {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slicex.Map(lastOf(t.banks, newestKept), keySet.reading)
}

func (t *transfers) lastReadings() []history.Request { return slicex.Map(t.banks, keySet.reading) }
