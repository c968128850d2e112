package consensus

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// AddLearner adds a member that has no vote, and returns the index of the change. The caller makes one
// change of members at a time, which read indexes rely on.
func (g *Group) AddLearner(member keyspace.Replica) (keyspace.Index, error) {
	id := serverID(member)
	return g.reconfigure(func() raft.IndexFuture { return g.raft().AddNonvoter(id, raft.ServerAddress(id), 0, 0) })
}

// Promote gives a learner its vote at once. The caller should first see that it has caught up.
func (g *Group) Promote(member keyspace.Replica) (keyspace.Index, error) {
	id := serverID(member)
	return g.reconfigure(func() raft.IndexFuture { return g.raft().AddVoter(id, raft.ServerAddress(id), 0, 0) })
}

// Remove takes a member out of the group. The member is not told.
func (g *Group) Remove(member keyspace.Replica) (keyspace.Index, error) {
	return g.reconfigure(func() raft.IndexFuture { return g.raft().RemoveServer(serverID(member), 0, 0) })
}

// reconfigure takes no context from its caller. If the caller could leave early, a change that raft
// has yet to take could land after the next change had checked the epoch.
func (g *Group) reconfigure(begin func() raft.IndexFuture) (keyspace.Index, error) {
	var future raft.IndexFuture
	err := g.outcome(g.ctx, func() raft.Future {
		future = begin()
		return future
	})
	if err != nil {
		return 0, err
	}
	g.Heartbeats.SendNow()
	return keyspace.Index(future.Index()), nil
}

// serverID is a replica's name in raft's configuration, and its address there too.
func serverID(member keyspace.Replica) raft.ServerID {
	return raft.ServerID(strconv.FormatUint(uint64(member.Node), 10) + "/" + strconv.FormatUint(uint64(member.ID), 10))
}

func memberOf(id raft.ServerID) keyspace.Replica {
	first, second, _ := strings.Cut(string(id), "/")
	node, nodeErr := strconv.ParseUint(first, 10, 64)
	replica, replicaErr := strconv.ParseUint(second, 10, 64)
	if nodeErr != nil || replicaErr != nil {
		panic(fmt.Sprintf("raft has a server named %q", id))
	}
	return keyspace.Replica{Node: keyspace.NodeID(node), ID: keyspace.ReplicaID(replica)}
}

func configurationOf(replicas []keyspace.Replica) raft.Configuration {
	var c raft.Configuration
	for _, member := range replicas {
		server := raft.Server{Suffrage: raft.Voter, ID: serverID(member), Address: raft.ServerAddress(serverID(member))}
		if member.Learner {
			server.Suffrage = raft.Nonvoter
		}
		c.Servers = append(c.Servers, server)
	}
	return c
}

func replicasOf(c raft.Configuration) []keyspace.Replica {
	var replicas []keyspace.Replica
	for _, server := range c.Servers {
		member := memberOf(server.ID)
		member.Learner = server.Suffrage != raft.Voter
		replicas = append(replicas, member)
	}
	return replicas
}
