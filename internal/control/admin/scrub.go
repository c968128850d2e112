package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	scrubTick = 500 * time.Millisecond
	// scrubAgain is how soon a partition whose replicas differed is compared again.
	scrubAgain = time.Minute
)

// scrubber does what Verify does, in the background and one partition at a time. It works only on
// the node that runs the controller.
type scrubber struct {
	server *Server
	// turn numbers the last time slot in which a partition was compared.
	turn int64

	mu sync.Mutex
	// differing holds the partitions whose replicas differ, by their first address.
	differing map[keyspace.Address]finding
	compared  uint64
}

type finding struct {
	problem string
	at      time.Time
}

// Scrub compares the replicas of every partition once in each verify-interval, until the context ends.
func (s *Server) Scrub(ctx context.Context) {
	for syncx.Sleep(ctx, scrubTick) {
		if s.config.Agent.Controller() != nil {
			s.scrubber.step(ctx)
		}
	}
}

// step takes its turn from the time, so that a new controller goes on where the last one was.
func (s *scrubber) step(ctx context.Context) {
	config := s.server.config
	directory := config.Router.Directory()
	if len(directory) == 0 {
		return
	}
	slot := max(config.Agent.Settings().VerifyInterval/time.Duration(len(directory)), 2*scrubTick)
	if turn := time.Now().UnixNano() / int64(slot); turn == s.turn+1 {
		s.turn = turn
		s.compare(ctx, directory[turn%int64(len(directory))].Range.Start)
	} else {
		s.turn = turn
	}
	for at, found := range s.findings() {
		if time.Since(found.at) > min(scrubAgain, slot) {
			s.compare(ctx, at)
		}
	}
}

func (s *scrubber) compare(ctx context.Context, at keyspace.Address) {
	result, _ := s.server.verifyAt(ctx, at, s.server.quarantine)
	problem := fmt.Sprintf("partition %d: %s", result.GetPartition(), result.GetDetail())
	s.mu.Lock()
	known, wasKnown := s.differing[at]
	switch result.GetVerdict() {
	case verdictOK:
		s.compared++
		delete(s.differing, at)
	case verdictFailed:
		s.compared++
		s.differing[at] = finding{problem, time.Now()}
	default:
		if wasKnown {
			s.differing[at] = finding{known.problem, time.Now()}
		}
	}
	s.mu.Unlock()
	if c := s.server.config.Agent.Controller(); c != nil && result.GetVerdict() == verdictFailed && !wasKnown {
		c.Emit(&pb.Event{Action: "corrupt", Subject: fmt.Sprint("partition ", result.GetPartition()), Partition: result.GetPartition(),
			Reason: "A comparison in the background found that " + result.GetDetail() + "."})
	}
}

func (s *scrubber) findings() map[keyspace.Address]finding {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.differing)
}

func (s *scrubber) problems() (problems []string) {
	for _, found := range s.findings() {
		problems = append(problems, found.problem)
	}
	slices.Sort(problems)
	return problems
}

// Scrubbed returns how many partitions this node has compared in the background.
func (s *Server) Scrubbed() uint64 {
	s.scrubber.mu.Lock()
	defer s.scrubber.mu.Unlock()
	return s.scrubber.compared
}

// quarantine is the mender that needs no operator, because it deletes nothing.
func (s *Server) quarantine(ctx context.Context, m mismatch) string {
	request := &peerpb.InspectRequest{Partition: uint64(m.partition.ID), DigestIndex: uint64(m.index), AgreedDigest: []byte(m.agreed)}
	told := fromEach(ctx, s, []keyspace.NodeID{m.odd}, askTimeout, func(ctx context.Context, conn grpc.ClientConnInterface) bool {
		return s.inspect(ctx, conn, request) != nil
	})
	if !told[m.odd] {
		return fmt.Sprintf("the one on node %d could not be told to stop", m.odd)
	}
	return fmt.Sprintf("the one on node %d is told to stop, and its data is kept", m.odd)
}
