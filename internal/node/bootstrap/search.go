package bootstrap

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const (
	searchInterval = 500 * time.Millisecond
	// searchTimeout covers a slow name lookup as well as the call itself.
	searchTimeout = 10 * time.Second
	// searchGrace is how long a member may be without a controller before it logs a
	// warning. An ordinary election takes less.
	searchGrace = 5 * time.Second
)

// Agent is the part of the node's control agent that a PeerSearch uses.
type Agent interface {
	// InTouch reports whether the node reaches a controller.
	InTouch() bool
	// Met is told the addresses at which members were found.
	Met(map[keyspace.NodeID]string)
}

// PeerSearch finds members that have changed their addresses.
//
// Normally each node reports its address to the controller, which tells all others. That fails
// for a node that cannot find the controller, and there is no controller until a majority of the
// system partition's replicas have found each other. So a node without a controller keeps asking
// its --join addresses and its live peers which members they are connected to, and where.
// Connecting to a member tells it this node's address in turn, so any one node that all others
// can reach brings them together.
type PeerSearch struct {
	Cluster   keyspace.ClusterID
	Join      []string
	Agent     Agent
	Transport *transport.Transport
	Dialer    Dialer
	Logger    *slog.Logger

	mu sync.Mutex
	// answers holds the outcome of the latest call to each --join address.
	answers map[string]string
}

// Run searches until ctx ends. Each source has its own goroutine, so that an address that does
// not answer delays no other.
func (s *PeerSearch) Run(ctx context.Context) {
	s.answers = map[string]string{}
	var sources sync.WaitGroup
	for _, address := range s.Join {
		sources.Go(func() { s.repeat(ctx, func() { s.askJoinAddress(ctx, address) }) })
	}
	sources.Go(func() { s.repeat(ctx, func() { s.askLivePeer(ctx) }) })
	s.logOutages(ctx)
	sources.Wait()
}

// repeat asks once, and then again whenever the node has no controller.
func (s *PeerSearch) repeat(ctx context.Context, ask func()) {
	for ask(); syncx.Sleep(ctx, searchInterval); {
		if !s.Agent.InTouch() {
			ask()
		}
	}
}

func (s *PeerSearch) askJoinAddress(ctx context.Context, address string) {
	there, err := s.ask(ctx, address)
	theirs := keyspace.ClusterID(there.GetClusterId())
	answer := fmt.Sprintf("node %d of cluster %s", there.GetNode(), theirs)
	if err != nil {
		answer = status.Convert(err).Message()
	} else if theirs == "" {
		answer = "a node that has no cluster"
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// A node belongs to the cluster that its stored identity names, whatever --join says.
	if _, asked := s.answers[address]; !asked && theirs != "" && theirs != s.Cluster {
		s.Logger.Warn("--join names a node of another cluster, and is ignored; to join that one, keep this data directory and start with a new --data-dir",
			"address", address, "its_cluster", theirs, "our_cluster", s.Cluster)
	}
	s.answers[address] = answer
}

func (s *PeerSearch) askLivePeer(ctx context.Context) {
	if peers := LivePeers(s.Transport); len(peers) > 0 {
		_, _ = s.ask(ctx, peers[rand.IntN(len(peers))].GetAddress()) // the next round picks another
	}
}

// ask identifies the node at an address. If that node is of our cluster, the agent is told all
// the members' addresses that it knows.
func (s *PeerSearch) ask(ctx context.Context, address string) (*peerpb.IdentifyResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	there, err := s.Dialer.Identify(ctx, address)
	if keyspace.ClusterID(there.GetClusterId()) == s.Cluster {
		found := map[keyspace.NodeID]string{keyspace.NodeID(there.GetNode()): there.GetAddress()}
		for _, peer := range there.GetLivePeers() {
			found[keyspace.NodeID(peer.GetNode())] = peer.GetAddress()
		}
		s.Agent.Met(found)
	}
	return there, err
}

// logOutages warns at a bounded rate while the node has no controller, and says when
// an outage that it has warned of is over.
func (s *PeerSearch) logOutages(ctx context.Context) {
	warnings, warned := rate.Sometimes{Interval: warningInterval}, false
	for inTouchAt := time.Now(); syncx.Sleep(ctx, searchInterval); {
		if s.Agent.InTouch() {
			if warned {
				s.Logger.Info("this node reaches its cluster again")
			}
			inTouchAt, warned = time.Now(), false
		} else if outage := time.Since(inTouchAt); outage > searchGrace {
			warnings.Do(func() {
				warned = true
				s.Logger.Warn("this node cannot reach its cluster's controller, and keeps looking; if the other nodes have new addresses, name one of them with --join",
					"for", outage.Round(time.Second), "unreachable", describeUnreachable(s.Transport.Peers()), "join", s.describeAnswers())
			})
		}
	}
}

func describeUnreachable(peers []transport.PeerStatus) string {
	var names []string
	for _, peer := range peers {
		if !peer.Alive {
			names = append(names, fmt.Sprintf("node %d at %s", peer.Node, peer.Address))
		}
	}
	const mostNamed = 10
	if len(names) > mostNamed {
		names = append(slices.Clip(names[:mostNamed]), fmt.Sprintf("%d more", len(names)-mostNamed))
	}
	return strings.Join(names, ", ")
}

func (s *PeerSearch) describeAnswers() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	answers := slicex.Map(s.Join, func(address string) string { return address + ": " + cmp.Or(s.answers[address], "no answer yet") })
	return strings.Join(answers, "; ")
}

// LivePeers returns the addresses of the members that this node is connected to. The addresses
// that it has for the others may be out of date.
func LivePeers(links *transport.Transport) (live []*peerpb.PeerAddress) {
	for _, peer := range links.Peers() {
		if peer.Alive {
			live = append(live, &peerpb.PeerAddress{Node: uint64(peer.Node), Address: peer.Address})
		}
	}
	return live
}
