// Package workload generates load, checks every answer and measures the result.
//
// It touches only tenants named bench-*, so it is safe beside real data. It
// often shares its cores with the store that it measures, so a read or write of a
// loaded key costs one clock reading, no timer, no formatting and no lock that
// callers share.
package workload

import (
	"fmt"
	"strings"
	"time"
)

// Bounds on the number of keys that a workload may be given.
const (
	DefaultKeys = 100_000
	MinKeys     = 100
	maxKeys     = 100_000_000
)

// The tenants that workloads use. Those that only read and replace values share one.
const (
	sharedTenant  = "bench-keys"
	ycsbTenant    = "bench-ycsb"
	replayTenant  = "bench-replay"
	counterTenant = "bench-counters"
	stockTenant   = "bench-stock"
	feedTenant    = "bench-feeds"
	newestTenant  = "bench-newest"
	shopTenant    = "bench-checkout"
	bankTenant    = "bench-transfer"
	// manyTenants is a pattern for the tenants that tenantNames returns.
	manyTenants = "bench-tenant-*"
)

// openings lists the tenants whose keys are counters, with the value that those counters begin at.
var openings = map[string]int64{counterTenant: 0, stockTenant: openingStock, shopTenant: ample, bankTenant: ample}

// action is one unit of load. It returns a *wrongResult if the store gave a false answer without an
// error.
type action func(*caller) error

// traffic is what a workload's callers do.
type traffic struct {
	next action
	// If set, one more caller does this every sideInterval.
	side         action
	sideInterval time.Duration
	// An incident begins on the keys [hotFirst, hotFirst+hotCount).
	hotFirst, hotCount int
	// sequential says that the incident is not on its key, but on new ones just after it.
	sequential bool
	// moves says that the heat leaves those keys after Options.Stay.
	moves bool
	// rate, if above 0, is the default of Options.Rate.
	rate float64
	// channel is set if the workload has watchers.
	channel *channel
	// crosses says that each operation has keys on both sides of Cut(1, 2).
	crosses bool
	// cut, if set, takes the place of cutting the dataset into equal parts.
	cut   func(d *dataset, part, parts int) string
	audit auditor // or nil
	// crowd, if set, takes the place of next.
	crowd *crowd
}

// Workload is a set of keys and the traffic on them.
type Workload struct {
	Name string
	data *dataset
	traffic
}

// Kind describes one of the built-in workloads.
type Kind struct {
	Name, Summary string
	tenant        string
	traffic       func(keys int) traffic
}

// Kinds returns the built-in workloads.
func Kinds() []Kind {
	return []Kind{
		{"put", "writes, uniform over the keys", sharedTenant, uniform(0)},
		{"get", "reads, uniform over the keys", sharedTenant, uniform(100)},
		{"ycsb-a", "50% reads, 50% updates; Zipfian", ycsbTenant, ycsbMix(50)},
		{"ycsb-b", "95% reads, 5% updates; Zipfian", ycsbTenant, ycsbMix(95)},
		{"ycsb-c", "reads only; Zipfian", ycsbTenant, ycsbMix(100)},
		{"ycsb-d", "95% reads, mostly of the latest keys; 5% inserts", ycsbTenant, ycsbLatest},
		{"ycsb-e", "95% scans of up to 100 keys, 5% inserts", ycsbTenant, ycsbScans},
		{"ycsb-f", "50% reads, 50% read-modify-writes; Zipfian", ycsbTenant, ycsbModify},
		{"viral-item", "reads, 90% of them on one key that is rewritten ten times a second", sharedTenant, viralItem},
		{"hot-counter", "Adds to one key, which is read ten times a second", counterTenant, hotCounter(0)},
		{"hot-counter-10", "the same with 10% reads", counterTenant, hotCounter(10)},
		{"hot-counter-50", "the same with 50% reads", counterTenant, hotCounter(50)},
		{"hot-increment", "Increment by 1 on one key", counterTenant, onOneCounter((*caller).increment)},
		{"flash-sale", "Increment by -1 with min 0 on one key, restocked when it sells out", stockTenant, onOneCounter((*caller).buy)},
		{"feed-fan-in", "appends to one feed; 1% of calls read its newest 20", feedTenant, feedFanIn},
		{"newest-range", "inserts under rising timestamps, up to 10 ms out of order", newestTenant, newestRange},
		{"bad-boundary", "reads and writes, half each, inside 1% of the keys", sharedTenant, badBoundary},
		{"big-tenant", "reads and writes, half each, of 50 tenants, one of which sends 80%", manyTenants, bigTenant},
		{"bot", "one client floods one key with reads and writes, beside ordinary traffic", sharedTenant, bot},
		{"moving-hotspot", "a hot key and a hot range that move every 20 s, or --stay", sharedTenant, movingHotspot},
		{"checkout", "a transaction takes a unit of one item's stock and creates an order", shopTenant, checkout},
		{"transfer", "a transaction moves an amount between two accounts", bankTenant, transfer},
		{"viral-watch", "1,000 watchers on one key that is written 1,000 times a second", sharedTenant, viralWatch},
	}
}

// New returns a built-in workload over the given number of keys.
func New(name string, keys int) (*Workload, error) {
	if keys < MinKeys || keys > maxKeys {
		return nil, fmt.Errorf("keys is %d; it must be %d to %d", keys, MinKeys, maxKeys)
	}
	var names []string
	for _, kind := range Kinds() {
		if kind.Name == name {
			data := &dataset{tenants: []string{kind.tenant}, keys: numberedKeys(keys)}
			if kind.tenant == manyTenants {
				data.tenants = tenantNames(crowdTenants)
			}
			if opening, counters := openings[kind.tenant]; counters {
				data.accounts, data.opening = make([]account, keys), opening
			}
			return &Workload{Name: name, data: data, traffic: kind.traffic(keys)}, nil
		}
		names = append(names, kind.Name)
	}
	return nil, fmt.Errorf("there is no workload %q; choose from %s", name, strings.Join(names, ", "))
}

// OfTenants returns the workload put, with its keys divided equally among some tenants. There
// must be at least as many keys as tenants.
func OfTenants(tenants, keys int) *Workload {
	return &Workload{Name: "put", data: &dataset{tenants: tenantNames(tenants), keys: numberedKeys(keys)}, traffic: uniform(0)(keys)}
}

// Tenant returns the tenant that holds the workload's keys or, if many do, a pattern of their names.
func (w *Workload) Tenant() string {
	if len(w.data.tenants) > 1 {
		return manyTenants
	}
	return w.data.tenant()
}

// HotTenant returns the tenant that causes the incident, if it is one of many.
func (w *Workload) HotTenant() string {
	if len(w.data.tenants) > 1 {
		return w.data.tenantOf(w.hotFirst)
	}
	return ""
}

// Keys returns the keys that Load writes, in order. They must not be changed.
func (w *Workload) Keys() []string { return w.data.keys }

// HotKeys returns the keys on which an incident begins, or none if the workload
// is not an incident.
func (w *Workload) HotKeys() []string { return w.data.keys[w.hotFirst:][:w.hotCount] }

// Sequential reports whether the incident is a run of new keys just after the hot key.
func (w *Workload) Sequential() bool { return w.sequential }

// Moves reports whether the incident moves on to other keys after each Options.Stay.
func (w *Workload) Moves() bool { return w.moves }

// Cut returns where one of so many parts begins, if they are to share even load equally.
func (w *Workload) Cut(part, parts int) (tenant, key string) {
	if w.cut != nil {
		return w.data.tenant(), w.cut(w.data, part, parts)
	}
	at := part * len(w.data.keys) / parts
	return w.data.tenantOf(at), w.data.keys[at]
}

func uniform(readPercent int) func(int) traffic {
	return func(int) traffic {
		return traffic{next: func(c *caller) error { return c.readOrWrite(c.anyKey(), readPercent) }}
	}
}
