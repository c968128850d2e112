package admin

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// A look can be spoilt by a split, move or merge, so there are several.
	looks        = 4
	lookInterval = 250 * time.Millisecond
	askTimeout   = 3 * time.Second
	hashTimeout  = 2 * time.Minute
	// standstillTimeout is how long a replica that is behind may go without applying anything.
	standstillTimeout = 5 * time.Second

	verifiedAtOnce = 8

	verdictOK         = pb.VerifyResponse_VERDICT_OK
	verdictFailed     = pb.VerifyResponse_VERDICT_FAILED
	verdictIncomplete = pb.VerifyResponse_VERDICT_INCOMPLETE
)

// everything is what all partitions own between them.
var everything = keyspace.Range{Start: keyspace.SystemRange.Start, End: keyspace.UserRange.End}

// Verify asks the replicas themselves, and takes nothing from the controller. The
// directory only divides the work: each stretch is walked to its end, so that no
// part is missed that is rearranged meanwhile.
func (s *Server) Verify(request *pb.VerifyRequest, stream grpc.ServerStreamingServer[pb.VerifyResponse]) error {
	ctx := stream.Context()
	if err := s.checkCluster(ctx); err != nil {
		return err
	}
	mend := mender(advise)
	if request.GetRepair() {
		mend = s.repair
	}
	all := stretches(s.config.Router.Directory())
	var done uint32
	for batch := range slices.Chunk(all, verifiedAtOnce) {
		results := make([][]*pb.VerifyResponse, len(batch))
		var walking sync.WaitGroup
		for i, stretch := range batch {
			walking.Go(func() { results[i] = s.walk(ctx, stretch, mend) })
		}
		if walking.Wait(); ctx.Err() != nil {
			return status.FromContextError(ctx.Err()).Err()
		}
		for _, result := range slices.Concat(results...) {
			done++
			result.Done, result.Total = done, max(done, uint32(len(all)))
			if err := stream.Send(result); err != nil {
				return err
			}
		}
	}
	result := s.verifyCoverage(ctx)
	result.Done, result.Total = done, done
	return stream.Send(result)
}

// stretches divides everything at the boundaries that a directory knows.
func stretches(directory keyspace.Directory) []keyspace.Range {
	all := []keyspace.Range{everything}
	for _, route := range directory {
		if last := &all[len(all)-1]; route.Range.Start > last.Start {
			last.End = route.Range.Start
			all = append(all, keyspace.Range{Start: route.Range.Start, End: everything.End})
		}
	}
	return all
}

func (s *Server) walk(ctx context.Context, stretch keyspace.Range, mend mender) (results []*pb.VerifyResponse) {
	for at := stretch.Start; at < stretch.End && ctx.Err() == nil; {
		result, end := s.verifyAt(ctx, at, mend)
		results, at = append(results, result), end
	}
	return results
}

func verdict(v pb.VerifyResponse_Verdict, format string, args ...any) *pb.VerifyResponse {
	return &pb.VerifyResponse{Verdict: v, Detail: fmt.Sprintf(format, args...)}
}

// verifyAt checks the owner of an address, and returns where that ends.
func (s *Server) verifyAt(ctx context.Context, at keyspace.Address, mend mender) (result *pb.VerifyResponse, end keyspace.Address) {
	for range looks {
		asking, cancel := context.WithTimeout(ctx, askTimeout)
		_, _ = s.config.Router.Locate(asking, at) // fills a gap in the directory
		directory := s.config.Router.Directory()
		known := directory.Find(keyspace.Position{Address: at})
		if known == nil {
			cancel()
			gap := directory.Gaps(keyspace.Range{Start: at, End: everything.End})[0]
			return verdict(verdictIncomplete, "no owner was found for %s", gap), gap.End
		}
		request := &peerpb.ChangeRequest{Partition: uint64(known.ID), Change: &peerpb.ChangeRequest_Digest{Digest: &peerpb.Digest{}}}
		response := s.config.Router.ChangeAt(asking, at, request)
		timedOut := asking.Err() != nil
		cancel()

		var route keyspace.Route
		began := time.Now()
		result, route = s.compareReplicas(ctx, at, *known, response, mend)
		result.Partition, end = uint64(route.ID), route.Range.End
		down := slices.ContainsFunc(route.Voters(), func(node keyspace.NodeID) bool { return !s.config.Transport.Alive(node) })
		// Another look at the same replicas would only wait as long again.
		hopeless := timedOut || down && response.GetOutcome() == peerpb.ChangeResponse_OUTCOME_DONE ||
			time.Since(began) > standstillTimeout && s.isCurrent(route)
		if result.GetVerdict() != verdictIncomplete || hopeless || !syncx.Sleep(ctx, lookInterval) {
			break
		}
	}
	return result, end
}

// isCurrent reports whether a partition still has the range and the replicas of a route.
func (s *Server) isCurrent(route keyspace.Route) bool {
	now := s.config.Router.Directory().Find(keyspace.Position{Address: route.Range.Start})
	return now != nil && now.ID == route.ID && now.Epoch == route.Epoch
}

// compareReplicas follows up a leader's response to a request for digests. It also returns the
// route that the verdict is about, which may be newer than the one that was asked.
func (s *Server) compareReplicas(
	ctx context.Context, at keyspace.Address, asked keyspace.Route, response *peerpb.ChangeResponse, mend mender,
) (*pb.VerifyResponse, keyspace.Route) {
	if response.GetOutcome() != peerpb.ChangeResponse_OUTCOME_DONE || len(response.GetRoutes()) == 0 {
		return verdict(verdictIncomplete, "its leader did not take the request: %s", response.GetReason()), asked
	}
	route, index := keyspace.RouteFrom(response.GetRoutes()[0]), keyspace.Index(response.GetIndex())
	if !route.Range.Contains(at) {
		return verdict(verdictIncomplete, "it kept changing"), asked
	}
	digests := s.digests(ctx, route.Descriptor, index)
	result := compareDigests(index, digests)
	if odd, agreed := outvoted(digests); odd != 0 {
		result.Detail += "; " + mend(ctx, mismatch{route.Descriptor, index, odd, agreed})
	} else if result.GetVerdict() == verdictFailed {
		result.Detail += "; no majority agrees, so all are left as they are"
	}
	return result, route
}

// fromEach asks nodes at once, with no connection for this one. Those that are
// down get the zero value.
func fromEach[T any](
	ctx context.Context, s *Server, nodes []keyspace.NodeID, timeout time.Duration, ask func(context.Context, grpc.ClientConnInterface) T,
) map[keyspace.NodeID]T {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	answers := make([]T, len(nodes))
	var asking sync.WaitGroup
	for i, node := range nodes {
		if node == s.config.Node {
			asking.Go(func() { answers[i] = ask(ctx, nil) })
		} else if conn, err := s.config.Transport.Conn(node); err == nil && s.config.Transport.Alive(node) {
			asking.Go(func() { answers[i] = ask(ctx, conn) })
		}
	}
	asking.Wait()
	byNode := make(map[keyspace.NodeID]T, len(nodes))
	for i, node := range nodes {
		byNode[node] = answers[i]
	}
	return byNode
}
