package watch

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// askTimeout is how long one replica has to answer, beyond any wait that it was asked for.
	askTimeout = 1500 * time.Millisecond
	// Another node is sent a filter of at most maxRemoteRanges ranges.
	maxRemoteRanges = 128
	// A page counts as forgotten once forgottenRounds rounds have found no replica that has it. The pause
	// between them lets a replica that has the feed catch up.
	forgottenRounds = 3
	retryPause      = 40 * time.Millisecond
	sumTimeout      = time.Second
	sumsAtOnce      = 8
)

// Replicas reads from the replicas of any node.
type Replicas interface {
	// Changes returns nil if the node cannot be reached.
	Changes(context.Context, keyspace.NodeID, *peerpb.ChangesRequest) *peerpb.ChangesResponse
}

// Router finds partitions, and reads the stripes of salted counters.
type Router interface {
	Directory() keyspace.Directory
	Learn(...keyspace.Route)
	Refresh()
	// AddStripes returns a salted counter's sum, given its home's record under its whole address.
	AddStripes(context.Context, *pb.Entry) *pb.Result
}

var (
	errForgotten = errors.New("no replica's feed reaches back that far")
	errNoReplica = errors.New("no replica can be read")
)

// source reads pages from whichever replica can give them.
type source struct {
	self     keyspace.NodeID
	replicas Replicas
	router   Router
}

// page is a replica's answer.
type page struct {
	*peerpb.ChangesResponse
	covered keyspace.Range
	at      keyspace.Revision
	// spans are the partition's, unless it is at the epoch that the request knew.
	spans keyspace.Spans
	// unsummed has the salted counters whose stripes could not be read. They are not among the entries.
	unsummed []keyspace.Address
}

// lacking returns the addresses that may have an acknowledged write which the page does not show, in order.
func (p *page) lacking() []keyspace.Address {
	addresses := slices.Clone(p.unsummed)
	for _, a := range p.Unsettled {
		addresses = append(addresses, keyspace.Address(a))
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}

// read asks the leader first or, with nearby, this node. It returns errForgotten or errNoReplica.
func (s *source) read(ctx context.Context, request *peerpb.ChangesRequest, nearby bool) (*page, error) {
	for round := 1; ; round++ {
		p, err := s.askEach(ctx, request, nearby)
		switch {
		case err == nil:
			s.sum(ctx, p)
			return p, nil
		case !errors.Is(err, errForgotten) || round == forgottenRounds:
			return nil, err
		case !syncx.Sleep(ctx, retryPause):
			return nil, errNoReplica
		}
	}
}

func (s *source) askEach(ctx context.Context, request *peerpb.ChangesRequest, nearby bool) (*page, error) {
	err := errNoReplica
	for _, node := range s.candidates(keyspace.Address(request.Start), nearby) {
		response := s.ask(ctx, node, request)
		var route keyspace.Route
		if response.GetRoute() != nil {
			route = keyspace.RouteFrom(response.Route)
			s.router.Learn(route)
		}
		switch {
		case response.GetOutcome() == peerpb.ChangesResponse_OUTCOME_READ:
			p := &page{ChangesResponse: response, spans: route.Spans}
			p.covered, p.at = keyspace.RevisionFrom(response.Covered)
			return p, nil
		case ctx.Err() != nil:
			return nil, errNoReplica
		case response.GetOutcome() == peerpb.ChangesResponse_OUTCOME_FORGOTTEN:
			err = errForgotten
		}
	}
	s.router.Refresh()
	return nil, err
}

func (s *source) candidates(a keyspace.Address, nearby bool) (nodes []keyspace.NodeID) {
	route := s.router.Directory().Find(keyspace.Position{Address: a})
	if route == nil {
		return []keyspace.NodeID{s.self}
	}
	voters, preferred := route.Voters(), []keyspace.NodeID{route.Leader, s.self}
	if nearby {
		slices.Reverse(preferred)
	}
	for _, node := range slices.Concat(preferred, voters) {
		if slices.Contains(voters, node) && !slices.Contains(nodes, node) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

func (s *source) ask(ctx context.Context, node keyspace.NodeID, request *peerpb.ChangesRequest) *peerpb.ChangesResponse {
	ctx, cancel := context.WithTimeout(ctx, askTimeout+time.Duration(request.Wait))
	defer cancel()
	if exact := request.Filter; node != s.self {
		request.Filter = coarsen(exact, maxRemoteRanges)
		defer func() { request.Filter = exact }()
	}
	return s.replicas.Changes(ctx, node, request)
}

// sum replaces the homes of salted counters by their sums. A stripe is closed to readers before the
// counter can be written in any other way, so a sum never runs ahead of the pages that follow.
func (s *source) sum(ctx context.Context, p *page) {
	if !slices.ContainsFunc(p.Entries, func(e *pb.Entry) bool { return e.Salt != nil }) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, sumTimeout)
	defer cancel()
	sums := make([]*pb.Result, len(p.Entries))
	var reads errgroup.Group
	reads.SetLimit(sumsAtOnce)
	for i, entry := range p.Entries {
		if entry.Salt != nil {
			reads.Go(func() error {
				sums[i] = s.router.AddStripes(ctx, entry)
				return nil
			})
		}
	}
	_ = reads.Wait() // each has its own result
	summed := p.Entries[:0]
	for i, entry := range p.Entries {
		if sum := sums[i]; sum.GetCode() != pb.Code_CODE_OK {
			p.unsummed = append(p.unsummed, keyspace.Address(entry.Key))
			continue
		} else if sum != nil {
			entry.Value, entry.Version = bytes.Clone(sum.Value), sum.Version
		}
		summed = append(summed, entry)
	}
	p.Entries = summed
}
