package verify

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/placement/reason"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	checkTick = 500 * time.Millisecond
	// checkAgain is how soon a partition whose replicas differed is compared again.
	checkAgain = time.Minute
)

// Checker compares replicas in the background, one partition at a time. It works only while its
// node runs the controller.
type Checker struct {
	verifier *Verifier
	// turn numbers the last time slot in which a partition was compared. Run owns it.
	turn int64
	// compared counts the comparisons that came to a verdict.
	compared atomic.Uint64

	mu sync.Mutex
	// differing holds the partitions whose replicas differ, by their first address.
	differing map[keyspace.Address]finding
}

// NewChecker returns a checker that has found nothing yet.
func NewChecker(verifier *Verifier) *Checker {
	return &Checker{verifier: verifier, differing: map[keyspace.Address]finding{}}
}

type finding struct {
	problem string
	at      time.Time
}

// Run compares the replicas of every partition once in each verify-interval, until the context ends.
func (c *Checker) Run(ctx context.Context) {
	for syncx.Sleep(ctx, checkTick) {
		if c.verifier.Agent.Controller() != nil {
			c.step(ctx)
		}
	}
}

// step compares the partition whose turn it is, and those that differed before. The turn follows
// from the time, so that a new controller goes on where the last one was.
func (c *Checker) step(ctx context.Context) {
	directory := c.verifier.Router.Directory()
	if len(directory) == 0 {
		return
	}
	slot := max(c.verifier.Agent.Settings().VerifyInterval/time.Duration(len(directory)), 2*checkTick)
	previous := c.turn
	if c.turn = time.Now().UnixNano() / int64(slot); c.turn == previous+1 {
		c.compare(ctx, directory[c.turn%int64(len(directory))].Range.Start)
	}
	for at, found := range c.findings() {
		if time.Since(found.at) > min(checkAgain, slot) {
			c.compare(ctx, at)
		}
	}
}

func (c *Checker) compare(ctx context.Context, at keyspace.Address) {
	result, _ := c.verifier.verifyAt(ctx, at, c.verifier.quarantine)
	problem := fmt.Sprintf("partition %d: %s", result.GetPartition(), result.GetDetail())
	c.mu.Lock()
	known, wasKnown := c.differing[at]
	switch result.GetVerdict() {
	case verdictOK:
		c.compared.Add(1)
		delete(c.differing, at)
	case verdictFailed:
		c.compared.Add(1)
		c.differing[at] = finding{problem, time.Now()}
	default:
		if wasKnown {
			c.differing[at] = finding{known.problem, time.Now()}
		}
	}
	c.mu.Unlock()
	if c := c.verifier.Agent.Controller(); c != nil && result.GetVerdict() == verdictFailed && !wasKnown {
		c.Emit(metastore.Event{
			Event: &pb.Event{Action: "corrupt", Partition: result.GetPartition()}, About: reason.Format("partition %s", result.GetPartition()),
			Why: reason.Format("A comparison in the background found that %s.", reason.Verbatim(result.GetDetail())),
		})
	}
}

func (c *Checker) findings() map[keyspace.Address]finding {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.differing)
}

// Problems describes the partitions whose replicas differed when they were last compared.
func (c *Checker) Problems() []string {
	problems := slicex.Map(slices.Collect(maps.Values(c.findings())), func(f finding) string { return f.problem })
	slices.Sort(problems)
	return problems
}

// Compared returns how many comparisons this node has made in the background.
func (c *Checker) Compared() uint64 { return c.compared.Load() }
