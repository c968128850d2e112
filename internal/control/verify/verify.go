// Package verify checks that the replicas of each partition hold the same data, and that the
// partitions cover the key space with no gap or overlap. A Verifier does so for `kvctl verify`,
// and a Checker does so in the background. A Verifier also looks for intents that cannot end.
//
// It asks the replicas themselves, and relies on nothing that the controller believes. It
// deletes a replica only when an operator asks for a repair and a majority agrees on the data.
package verify

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/agent"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/partition"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// A split, move or merge can spoil an attempt, so there are several.
	attempts        = 4
	attemptInterval = 250 * time.Millisecond
	pollInterval    = 50 * time.Millisecond
	quickTimeout    = 500 * time.Millisecond
	askTimeout      = 3 * time.Second
	hashTimeout     = 2 * time.Minute
	// standstillTimeout is how long a replica that is behind may go without applying anything.
	standstillTimeout = 5 * time.Second

	verifiedAtOnce = 16

	verdictOK         = pb.VerifyResponse_VERDICT_OK
	verdictFailed     = pb.VerifyResponse_VERDICT_FAILED
	verdictIncomplete = pb.VerifyResponse_VERDICT_INCOMPLETE
)

// everything is the range that all partitions together own.
var everything = keyspace.Range{Start: keyspace.SystemRange.Start, End: keyspace.UserRange.End}

// Verifier compares replicas, from any member. It has no state, and is safe for concurrent use.
type Verifier struct {
	Node      keyspace.NodeID
	Agent     *agent.Agent
	Host      *partition.Host
	Router    *route.Router
	Transport *transport.Transport
}

// Verify sends a verdict on each partition, and a last one on their coverage. The directory only
// divides the work: each segment is walked to its end, so that no range is missed if it splits or
// merges meanwhile.
func (v *Verifier) Verify(ctx context.Context, repair bool, send func(*pb.VerifyResponse) error) error {
	handle := mismatchHandler(advise)
	if repair {
		handle = v.repair
	}
	all := segments(v.Router.Directory())
	walking, cancel := context.WithCancel(ctx)
	var walkers sync.WaitGroup
	defer walkers.Wait()
	defer cancel()
	// Up to verifiedAtOnce segments are walked at a time, and their results are sent in order.
	results := make([]chan []*pb.VerifyResponse, len(all))
	var started int
	var done uint32
	for i := range all {
		for ; started < min(i+verifiedAtOnce, len(all)); started++ {
			segment, walked := all[started], make(chan []*pb.VerifyResponse, 1)
			results[started] = walked
			walkers.Go(func() { walked <- v.walk(walking, segment, handle) })
		}
		verdicts := <-results[i]
		if ctx.Err() != nil {
			return status.FromContextError(ctx.Err()).Err()
		}
		for _, result := range verdicts {
			done++
			result.Done, result.Total = done, max(done, uint32(len(all)))
			if err := send(result); err != nil {
				return err
			}
		}
	}
	result := v.verifyCoverage(ctx)
	result.Done, result.Total = done, done
	return send(result)
}

// segments divides the key space at the boundaries that a directory knows.
func segments(directory keyspace.Directory) []keyspace.Range {
	all := []keyspace.Range{everything}
	for _, route := range directory {
		if last := &all[len(all)-1]; route.Range.Start > last.Start {
			last.End = route.Range.Start
			all = append(all, keyspace.Range{Start: route.Range.Start, End: everything.End})
		}
	}
	return all
}

func (v *Verifier) walk(ctx context.Context, segment keyspace.Range, handle mismatchHandler) (results []*pb.VerifyResponse) {
	for at := segment.Start; at < segment.End && ctx.Err() == nil; {
		result, end := v.verifyAt(ctx, at, handle)
		if result.GetVerdict() == verdictOK {
			if stuck := v.verifyIntents(ctx, at); stuck != nil {
				result.Verdict, result.Detail = stuck.GetVerdict(), result.GetDetail()+", but "+stuck.GetDetail()
			}
		}
		results, at = append(results, result), end
	}
	return results
}

func verdict(kind pb.VerifyResponse_Verdict, format string, args ...any) *pb.VerifyResponse {
	return &pb.VerifyResponse{Verdict: kind, Detail: fmt.Sprintf(format, args...)}
}

// verifyAt checks the partition that owns an address, and also returns the end of that partition.
func (v *Verifier) verifyAt(ctx context.Context, at keyspace.Address, handle mismatchHandler) (result *pb.VerifyResponse, end keyspace.Address) {
	for range attempts {
		asking, cancel := context.WithTimeout(ctx, askTimeout)
		_, _ = v.Router.Locate(asking, at) // fills a gap in the directory
		directory := v.Router.Directory()
		known := directory.Find(keyspace.Position{Address: at})
		if known == nil {
			cancel()
			gap := directory.Gaps(keyspace.Range{Start: at, End: everything.End})[0]
			return verdict(verdictIncomplete, "no owner was found for %s", gap), gap.End
		}
		request := &peerpb.ChangeRequest{Partition: uint64(known.ID), Change: &peerpb.ChangeRequest_Digest{Digest: &peerpb.Digest{}}}
		response := v.Router.ChangeAt(asking, at, request)
		timedOut := asking.Err() != nil
		cancel()

		var route keyspace.Route
		began := time.Now()
		result, route = v.compareReplicas(ctx, at, *known, response, handle)
		result.Partition, end = uint64(route.ID), route.Range.End
		down := slices.ContainsFunc(route.Voters(), func(node keyspace.NodeID) bool { return !v.Transport.Alive(node) })
		// Another attempt on the same replicas would only wait as long again.
		hopeless := timedOut || down && response.GetOutcome() == peerpb.ChangeResponse_OUTCOME_DONE ||
			time.Since(began) > standstillTimeout && v.isCurrent(route)
		if result.GetVerdict() != verdictIncomplete || hopeless || !syncx.Sleep(ctx, attemptInterval) {
			break
		}
	}
	return result, end
}

// isCurrent reports whether a partition still has the range and the replicas of a route.
func (v *Verifier) isCurrent(route keyspace.Route) bool {
	now := v.Router.Directory().Find(keyspace.Position{Address: route.Range.Start})
	return now != nil && now.ID == route.ID && now.Epoch == route.Epoch
}

// compareReplicas follows up a leader's response to a request for digests. It also returns the
// route that the verdict is about, which may be newer than the one that was asked.
func (v *Verifier) compareReplicas(
	ctx context.Context, at keyspace.Address, asked keyspace.Route, response *peerpb.ChangeResponse, handle mismatchHandler,
) (*pb.VerifyResponse, keyspace.Route) {
	if response.GetOutcome() != peerpb.ChangeResponse_OUTCOME_DONE || len(response.GetRoutes()) == 0 {
		return verdict(verdictIncomplete, "its leader did not take the request: %s", response.GetReason()), asked
	}
	route, index := keyspace.RouteFrom(response.GetRoutes()[0]), keyspace.Index(response.GetIndex())
	if !route.Range.Contains(at) {
		return verdict(verdictIncomplete, "it kept changing"), asked
	}
	digests := v.digests(ctx, route.Descriptor, index)
	result := compareDigests(index, digests)
	odd, agreed := outvoted(digests)
	for _, node := range odd {
		result.Detail += "; " + handle(ctx, mismatch{route.Descriptor, index, node, agreed})
	}
	if len(odd) == 0 && result.GetVerdict() == verdictFailed {
		result.Detail += "; no majority agrees, so all are left as they are"
	}
	return result, route
}

// fromEach calls ask for several nodes concurrently. The answer of a node that is down is the zero value.
func fromEach[T any](ctx context.Context, v *Verifier, nodes []keyspace.NodeID, timeout time.Duration, ask func(context.Context, keyspace.NodeID) T) map[keyspace.NodeID]T {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	answers := make([]T, len(nodes))
	var asking sync.WaitGroup
	for i, node := range nodes {
		if node == v.Node || v.Transport.Alive(node) {
			asking.Go(func() { answers[i] = ask(ctx, node) })
		}
	}
	asking.Wait()
	byNode := make(map[keyspace.NodeID]T, len(nodes))
	for i, node := range nodes {
		byNode[node] = answers[i]
	}
	return byNode
}
