package hotspot

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// reportLife is how long a node's report is used if no newer one arrives.
const reportLife = 3 * time.Second

// Collector keeps the newest report of each node. The zero value is ready, and it
// is safe for concurrent use.
type Collector struct {
	mu      sync.Mutex
	reports map[keyspace.NodeID]received
}

type received struct {
	report *peerpb.LoadReport
	at     time.Time
}

func (r received) fresh(now time.Time) bool { return now.Sub(r.at).Abs() <= reportLife }

// Add stores a report that arrived at now, unless a later report of the node has already arrived.
// The caller must not change the report afterwards.
func (c *Collector) Add(now time.Time, node keyspace.NodeID, report *peerpb.LoadReport) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old, ok := c.reports[node]; ok && old.fresh(now) && old.report.GetTime() > report.GetTime() {
		return
	}
	if c.reports == nil {
		c.reports = map[keyspace.NodeID]received{}
	}
	c.reports[node] = received{report, now}
}

// Scale holds what is needed to judge whether some heat is hot.
type Scale struct {
	LiveNodes int
	// Floor is the heat below which nothing is hot.
	Floor Heat
	// Directory places keys in partitions. Without it, a partition is diagnosed as
	// a hot range even if one key is all its heat.
	Directory keyspace.Directory
}

// View merges the reports that are fresh.
func (c *Collector) View(now time.Time, scale Scale) *View {
	c.mu.Lock()
	maps.DeleteFunc(c.reports, func(_ keyspace.NodeID, r received) bool { return !r.fresh(now) })
	reports := maps.Clone(c.reports)
	c.mu.Unlock()

	m := newMerger()
	for _, node := range slices.Sorted(maps.Keys(reports)) {
		m.add(node, reports[node].report)
	}
	return m.finish(scale)
}
