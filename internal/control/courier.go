package control

import (
	"fmt"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/control/usage"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/partition"
)

const (
	outboxRecord = "usage-outbox"
	// saveInterval is how often a node with no controller writes its counts to its disk.
	saveInterval = 5 * time.Second
	// A report takes no further census once it has this many tenants' sizes.
	censusRows = 8192
)

// courier gets a node's counts of usage, and its partitions' censuses, to the controller.
type courier struct {
	config Config

	mu     sync.Mutex
	outbox *usage.Outbox
	// sent holds the censuses that the controller has been given. After a report that
	// fails, the next one begins anew.
	sent map[*partition.Census]bool
}

func newCourier(config Config) *courier {
	saved := new(peerpb.UsageOutbox)
	if err := proto.Unmarshal(config.Store.Local(outboxRecord), saved); err != nil {
		config.Logger.Warn("the tenants' usage on this node's disk is damaged, and some goes uncounted", "error", err)
		saved.Batches = nil
	}
	c := &courier{config: config, outbox: usage.NewOutbox(config.Meter, saved, config.Clock.Now())}
	c.save()
	return c
}

func (c *courier) save() {
	data, err := proto.Marshal(c.outbox.Saved())
	if err != nil {
		panic(fmt.Sprintf("control: marshal the tenants' usage: %v", err))
	}
	c.config.Store.SetLocal(outboxRecord, data)
}

// keepUsage saves what no controller has stored: now and then while there is none, and when
// the node stops.
func (a *Agent) keepUsage() {
	c := a.courier
	for running := true; running; {
		running = syncx.Sleep(a.ctx, saveInterval)
		c.mu.Lock()
		if !running {
			c.outbox.Collect(c.config.Clock.Now())
			c.save()
		} else if !a.InTouch() && !c.outbox.Full() && c.outbox.Collect(c.config.Clock.Now()) {
			c.save()
		}
		c.mu.Unlock()
	}
}

// report returns what the controller lacks. Anew says that it may lack everything.
func (c *courier) report(anew bool) *peerpb.TenantUsageReport {
	c.mu.Lock()
	defer c.mu.Unlock()
	report := &peerpb.TenantUsageReport{Batches: c.outbox.Next(c.config.Clock.Now(), anew)}
	sent, rows := map[*partition.Census]bool{}, 0
	for _, census := range c.config.Host.Censuses() {
		switch {
		case census.Range == keyspace.SystemRange:
		case !anew && c.sent[census]:
			sent[census] = true
		case rows < censusRows:
			sent[census], rows = true, rows+len(census.Tenants)
			report.Censuses = append(report.Censuses, censusProto(census))
		}
	}
	c.sent = sent
	return report
}

func (c *courier) settle(receipt *peerpb.TenantUsageReceipt) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outbox.Settle(receipt)
}

func censusProto(census *partition.Census) *peerpb.Census {
	p := &peerpb.Census{Start: []byte(census.Range.Start), End: []byte(census.Range.End), Epoch: uint64(census.Epoch)}
	for _, t := range census.Tenants {
		p.Tenants = append(p.Tenants, &peerpb.TenantSize{Tenant: string(t.Tenant), SizeBytes: t.SizeBytes, Keys: t.Keys})
	}
	return p
}
