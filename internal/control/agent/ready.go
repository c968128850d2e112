package agent

import (
	"context"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const (
	readinessInterval = time.Second
	// For startingTime after its start, a node is ready only if it can serve every key. After that, it is
	// enough to serve some, because one partition without a leader must not make a load balancer drop all
	// nodes.
	startingTime = 5 * time.Second
)

// Ready reports whether the node can reach the partitions' leaders.
func (a *Agent) Ready() bool { return a.ready.Load() }

func (a *Agent) watchReadiness() {
	for {
		starting := time.Since(a.started) < startingTime
		directory, reachable := a.reachable()
		all := len(reachable.Gaps(keyspace.UserRange)) == 0
		a.ready.Store(all || len(reachable) > 0 && (a.Ready() || !starting))

		wait := readinessInterval
		if !a.Ready() && starting {
			wait = fastInterval
		}
		if !syncx.AwaitBeat(a.ctx, wait) {
			return
		}
		if gaps := directory.Gaps(keyspace.UserRange); len(gaps) > 0 && !a.InTouch() {
			ctx, cancel := context.WithTimeout(a.ctx, wait)
			_, _ = a.config.Router.Locate(ctx, gaps[0].Start) // asks the other nodes
			cancel()
		}
	}
}

// reachable returns the directory, and the part of it whose leaders answer. A local replica knows
// better than the directory whether its partition has a leader.
func (a *Agent) reachable() (directory, reachable keyspace.Directory) {
	local := a.config.Host.Routes()
	leaders := map[keyspace.PartitionID]keyspace.NodeID{}
	for _, route := range local {
		leaders[route.ID] = route.Leader
	}
	a.config.Router.Learn(local...)
	directory = a.config.Router.Directory()
	for _, route := range directory {
		leader, here := leaders[route.ID]
		if !here {
			leader = route.Leader
		}
		if route.ID != keyspace.SystemPartition && leader != 0 && a.config.Transport.Alive(leader) {
			reachable = append(reachable, route)
		}
	}
	return directory, reachable
}
