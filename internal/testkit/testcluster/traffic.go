package testcluster

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// Repeat has some goroutines make a call over and over, with a pause in between.
// Any error fails the test. The function that it returns stops them and waits.
// Each makes the call at least once, even if it is stopped before it was scheduled.
func (c *Cluster) Repeat(callers int, pause time.Duration, call func(ctx context.Context, caller, round int) error) (stop func()) {
	stop = syncx.Workers(context.Background(), callers, func(going context.Context, caller int) {
		for round := 0; round == 0 || going.Err() == nil; round++ {
			ctx, cancel := context.WithTimeout(context.Background(), Timeout)
			err := call(ctx, caller, round)
			if cancel(); err != nil {
				c.t.Errorf("caller %d, round %d: %v", caller, round, err)
				return
			}
			time.Sleep(pause)
		}
	})
	c.t.Cleanup(stop)
	return stop
}

// Ledger is light, steady traffic whose results can be checked.
type Ledger struct {
	cluster *Cluster
	tenant  client.Tenant
	stop    func()
	rounds  []int // for each writer, how many it has finished
}

// ledgerPrefixes has one for each writer, so that a split at "m" divides them.
var ledgerPrefixes = []string{"a/", "z/"}

// StartLedger writes new keys and counts them, in the default tenant, until Check.
func (c *Cluster) StartLedger() *Ledger {
	c.t.Helper()
	l := &Ledger{cluster: c, tenant: c.Client().Tenant("default"), rounds: make([]int, len(ledgerPrefixes))}
	l.stop = c.Repeat(len(ledgerPrefixes), 10*time.Millisecond, func(ctx context.Context, writer, round int) error {
		prefix := ledgerPrefixes[writer]
		if _, err := l.tenant.Put(ctx, fmt.Sprintf("%sentry/%08d", prefix, round), []byte(strconv.Itoa(round))); err != nil {
			return err
		}
		count, err := l.tenant.Increment(ctx, prefix+"count", 1)
		if l.rounds[writer] = round + 1; err == nil && count != int64(round+1) {
			return fmt.Errorf("%scount is %d after %d increments", prefix, count, round+1)
		}
		return err
	})
	return l
}

// Check stops the traffic, and fails the test unless every write is there.
func (l *Ledger) Check() {
	c := l.cluster
	c.t.Helper()
	l.stop()
	for writer, prefix := range ledgerPrefixes {
		found := 0
		for item, err := range l.tenant.Scan(withTimeout(c.t), client.Prefix(prefix+"entry/")) {
			if err != nil || string(item.Value) != strconv.Itoa(found) {
				c.t.Fatalf("entry %d under %s is %q (error: %v)", found, prefix, item.Value, err)
			}
			found++
		}
		if found != l.rounds[writer] || found == 0 {
			c.t.Fatalf("%d entries were written under %s, and %d are there", l.rounds[writer], prefix, found)
		}
	}
}
