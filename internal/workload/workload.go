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
	MaxKeys     = 100_000_000
)

// The tenants that workloads use. Those that insert no keys share one.
const (
	sharedTenant = "bench-keys"
	ycsbTenant   = "bench-ycsb"
	replayTenant = "bench-replay"
)

// operation is one unit of load. It returns a *wrongResult if the store erred
// without saying so.
type operation func(*caller) error

// traffic is what a workload's callers do.
type traffic struct {
	next operation
	// If set, one more caller does this every sideInterval.
	side         operation
	sideInterval time.Duration
	// The keys [hotFirst, hotFirst+hotCount) are where an incident begins.
	hotFirst, hotCount int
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
		{"bad-boundary", "reads and writes, half each, inside 1% of the keys", sharedTenant, badBoundary},
		{"moving-hotspot", "a hot key and a hot range that change every 20 s", sharedTenant, movingHotspot},
	}
}

// New returns a built-in workload over the given number of keys.
func New(name string, keys int) (*Workload, error) {
	if keys < MinKeys || keys > MaxKeys {
		return nil, fmt.Errorf("keys is %d; it must be %d to %d", keys, MinKeys, MaxKeys)
	}
	var names []string
	for _, kind := range Kinds() {
		if kind.Name == name {
			return &Workload{Name: name, data: &dataset{tenant: kind.tenant, keys: numberedKeys(keys)}, traffic: kind.traffic(keys)}, nil
		}
		names = append(names, kind.Name)
	}
	return nil, fmt.Errorf("there is no workload %q; choose from %s", name, strings.Join(names, ", "))
}

// Tenant returns the tenant that holds the workload's keys.
func (w *Workload) Tenant() string { return w.data.tenant }

// Keys returns the keys that Load writes, in order. They must not be changed.
func (w *Workload) Keys() []string { return w.data.keys }

// HotKeys returns the keys on which an incident begins, or none if the workload
// is not an incident.
func (w *Workload) HotKeys() []string { return w.data.keys[w.hotFirst:][:w.hotCount] }

func uniform(readPercent int) func(int) traffic {
	return func(int) traffic {
		return traffic{next: func(c *caller) error { return c.readOrWrite(c.anyKey(), readPercent) }}
	}
}
