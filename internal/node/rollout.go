package node

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/placement"
)

const (
	// catchUpTimeout bounds one probe's wait for its replicas, of which it asks catchUpsAtOnce at a time.
	catchUpTimeout = 750 * time.Millisecond
	catchUpsAtOnce = 32
)

// rolloutProbe tells a rollout when it may stop the next node: once this one has all the replicas that
// are meant for it, and each has caught up with its leader.
//
// It judges only this node's own start, and having passed once it follows the node's readiness. Otherwise
// the loss of one node, or a slow copy elsewhere, would take every node out of a load balancer.
type rolloutProbe struct {
	node   *Node
	passed atomic.Bool

	checking sync.Mutex // held over a check; guards caughtUp
	// caughtUp has the replicas that an earlier probe found to be current, so that a node with many gets through them all.
	caughtUp map[keyspace.PartitionID]bool
}

// obstacle says why a rollout must wait for the node, or is empty.
func (p *rolloutProbe) obstacle(ctx context.Context) string {
	if reason := p.node.unready(); reason != "" {
		return reason
	}
	m := p.node.member.Load()
	switch {
	case m.host.Quarantine().Suspicion().Cause != "":
		return "the node has stopped replicas that it cannot trust, and will rejoin as a new node"
	case p.passed.Load():
		return ""
	case !p.checking.TryLock():
		return "another probe is checking the node's replicas"
	}
	defer p.checking.Unlock()
	reason := p.check(ctx, m)
	if reason == "" {
		p.passed.Store(true)
		p.caughtUp = nil
	}
	return reason
}

func (p *rolloutProbe) check(ctx context.Context, m *member) string {
	inTouch := m.agent.InTouch()
	directory := m.router.Directory()
	if !inTouch || len(directory.Gaps(keyspace.SystemRange))+len(directory.Gaps(keyspace.UserRange)) > 0 {
		return "the node waits for the controller to tell it which replicas it should have"
	}
	own, awaited := replicasFor(m.id, m.agent.State(), directory)
	if awaited > 0 {
		return fmt.Sprintf("the node is being filled; replicas still to come: %d", awaited)
	}
	if behind := p.countBehind(ctx, m, own); behind > 0 {
		return fmt.Sprintf("the node is catching up; replicas still behind: %d of %d", behind, len(own))
	}
	return ""
}

func (p *rolloutProbe) countBehind(ctx context.Context, m *member, own []keyspace.PartitionID) int {
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	current := make([]bool, len(own))
	var asking errgroup.Group
	asking.SetLimit(catchUpsAtOnce)
	for i, id := range own {
		asking.Go(func() error {
			current[i] = p.caughtUp[id] || ctx.Err() == nil && m.host.CaughtUp(ctx, id)
			return nil
		})
	}
	_ = asking.Wait() // none returns an error
	p.caughtUp = map[keyspace.PartitionID]bool{}
	for i, id := range own {
		if current[i] {
			p.caughtUp[id] = true
		}
	}
	return len(own) - len(p.caughtUp)
}

// replicasFor returns the partitions in which a node votes, and counts those that still wait for a
// replica because of it. Such a partition has a voter that lost its disk at the node's address, or it has
// too few voters to spare one and the node is not yet among them.
func replicasFor(self keyspace.NodeID, state *peerpb.ClusterState, directory keyspace.Directory) (own []keyspace.PartitionID, awaited int) {
	me := metastore.Member(state, self)
	isFormerSelf := func(node keyspace.NodeID) bool {
		member := metastore.Member(state, node)
		return member.GetReplacedBy() != 0 && member.GetAddress() == me.GetAddress()
	}
	takesReplicas := !me.GetDraining() && !me.GetRemoving()
	for _, route := range directory {
		voters := route.Voters()
		switch {
		case slices.Contains(voters, self):
			own = append(own, route.ID)
		case slices.ContainsFunc(voters, isFormerSelf), takesReplicas && len(voters) < placement.MinReplicas:
			awaited++
		}
	}
	return own, awaited
}
