package agent

import (
	"context"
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
	// A report takes no further partition's size estimate once it has this many tenants' sizes.
	maxSizeRows = 8192
)

// usageReporter gets the node's usage counts, and its partitions' size estimates, to the controller.
type usageReporter struct {
	config Config

	mu     sync.Mutex
	outbox *usage.Outbox
	// sent holds the size estimates that the controller has been given. After a report that
	// fails, the next one begins anew.
	sent map[*partition.TenantSizes]bool
}

func newUsageReporter(config Config) *usageReporter {
	saved := new(peerpb.UsageOutbox)
	if err := proto.Unmarshal(config.Store.Local(outboxRecord), saved); err != nil {
		config.Logger.Warn("the tenants' usage on this node's disk is damaged, and some goes uncounted", "error", err)
		saved.Batches = nil
	}
	u := &usageReporter{config: config, outbox: usage.NewOutbox(config.Meter, saved, config.Clock.Now())}
	u.save()
	return u
}

func (u *usageReporter) save() {
	data, err := proto.Marshal(u.outbox.Saved())
	if err != nil {
		panic(fmt.Sprintf("agent: marshal the tenants' usage: %v", err))
	}
	u.config.Store.SetLocal(outboxRecord, data)
}

// run saves the counts that no controller has stored on the node's own disk. It does so
// periodically while the node has no controller, and once more when ctx ends.
func (u *usageReporter) run(ctx context.Context, inTouch func() bool) {
	for running := true; running; {
		running = syncx.Sleep(ctx, saveInterval)
		u.mu.Lock()
		if !running {
			u.outbox.Collect(u.config.Clock.Now())
			u.save()
		} else if !inTouch() && !u.outbox.Full() && u.outbox.Collect(u.config.Clock.Now()) {
			u.save()
		}
		u.mu.Unlock()
	}
}

// report returns what the controller lacks. If anew is set, the controller may lack everything.
func (u *usageReporter) report(anew bool) *peerpb.TenantUsageReport {
	u.mu.Lock()
	defer u.mu.Unlock()
	report := &peerpb.TenantUsageReport{Batches: u.outbox.Next(u.config.Clock.Now(), anew)}
	sent, rows := map[*partition.TenantSizes]bool{}, 0
	for _, estimate := range u.config.Host.TenantSizes() {
		switch {
		case estimate.Range == keyspace.SystemRange:
		case !anew && u.sent[estimate]:
			sent[estimate] = true
		case rows < maxSizeRows:
			sent[estimate], rows = true, rows+len(estimate.Tenants)
			report.SizeEstimates = append(report.SizeEstimates, estimateProto(estimate))
		}
	}
	u.sent = sent
	return report
}

// settle takes the controller's receipt for the counts that it has received and stored.
func (u *usageReporter) settle(receipt *peerpb.TenantUsageReceipt) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.outbox.Settle(receipt)
}

func estimateProto(estimate *partition.TenantSizes) *peerpb.SizeEstimate {
	p := &peerpb.SizeEstimate{Start: []byte(estimate.Range.Start), End: []byte(estimate.Range.End), Epoch: uint64(estimate.Epoch)}
	for _, t := range estimate.Tenants {
		p.Tenants = append(p.Tenants, &peerpb.TenantSize{Tenant: string(t.Tenant), SizeBytes: t.SizeBytes, Keys: t.Keys})
	}
	return p
}
