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
	scrubTick = 500 * time.Millisecond
	// scrubAgain is how soon a partition whose replicas differed is compared again.
	scrubAgain = time.Minute
)

// Scrubber compares replicas in the background, one partition at a time. It works only while its
// node runs the controller.
type Scrubber struct {
	verifier *Verifier
	// turn numbers the last time slot in which a partition was compared. Run owns it.
	turn int64
	// compared counts the comparisons that came to a verdict.
	compared atomic.Uint64

	mu sync.Mutex
	// differing holds the partitions whose replicas differ, by their first address.
	differing map[keyspace.Address]finding
}

// NewScrubber returns a scrubber that has found nothing yet.
func NewScrubber(verifier *Verifier) *Scrubber {
	return &Scrubber{verifier: verifier, differing: map[keyspace.Address]finding{}}
}

type finding struct {
	problem string
	at      time.Time
}

// Run compares the replicas of every partition once in each verify-interval, until the context ends.
func (s *Scrubber) Run(ctx context.Context) {
	for syncx.Sleep(ctx, scrubTick) {
		if s.verifier.Agent.Controller() != nil {
			s.step(ctx)
		}
	}
}

// step compares the partition whose turn it is, and those that differed before. The turn follows
// from the time, so that a new controller goes on where the last one was.
func (s *Scrubber) step(ctx context.Context) {
	directory := s.verifier.Router.Directory()
	if len(directory) == 0 {
		return
	}
	slot := max(s.verifier.Agent.Settings().VerifyInterval/time.Duration(len(directory)), 2*scrubTick)
	previous := s.turn
	if s.turn = time.Now().UnixNano() / int64(slot); s.turn == previous+1 {
		s.compare(ctx, directory[s.turn%int64(len(directory))].Range.Start)
	}
	for at, found := range s.findings() {
		if time.Since(found.at) > min(scrubAgain, slot) {
			s.compare(ctx, at)
		}
	}
}

func (s *Scrubber) compare(ctx context.Context, at keyspace.Address) {
	result, _ := s.verifier.verifyAt(ctx, at, s.verifier.quarantine)
	problem := fmt.Sprintf("partition %d: %s", result.GetPartition(), result.GetDetail())
	s.mu.Lock()
	known, wasKnown := s.differing[at]
	switch result.GetVerdict() {
	case verdictOK:
		s.compared.Add(1)
		delete(s.differing, at)
	case verdictFailed:
		s.compared.Add(1)
		s.differing[at] = finding{problem, time.Now()}
	default:
		if wasKnown {
			s.differing[at] = finding{known.problem, time.Now()}
		}
	}
	s.mu.Unlock()
	if c := s.verifier.Agent.Controller(); c != nil && result.GetVerdict() == verdictFailed && !wasKnown {
		c.Emit(metastore.Event{
			Event: &pb.Event{Action: "corrupt", Partition: result.GetPartition()}, About: reason.Format("partition %s", result.GetPartition()),
			Why: reason.Format("A comparison in the background found that %s.", reason.Verbatim(result.GetDetail())),
		})
	}
}

func (s *Scrubber) findings() map[keyspace.Address]finding {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.differing)
}

// Problems describes the partitions whose replicas differed when they were last compared.
func (s *Scrubber) Problems() []string {
	problems := slicex.Map(slices.Collect(maps.Values(s.findings())), func(f finding) string { return f.problem })
	slices.Sort(problems)
	return problems
}

// Compared returns how many comparisons this node has made in the background.
func (s *Scrubber) Compared() uint64 { return s.compared.Load() }
