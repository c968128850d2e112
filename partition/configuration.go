package partition

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

func (r *Replica) member() keyspace.Replica { return keyspace.Replica{Node: r.node(), ID: r.self} }

// serverID is a replica's name in raft's configuration, and its address there too.
func serverID(member keyspace.Replica) raft.ServerID {
	var id [41]byte
	return raft.ServerID(appendMember(id[:0], member))
}

func appendMember(id []byte, member keyspace.Replica) []byte {
	return strconv.AppendUint(append(strconv.AppendUint(id, uint64(member.Node), 10), '/'), uint64(member.ID), 10)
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

// latestMembers returns the members by the end of the log, which is what raft goes
// by. The descriptor has those by the applied index.
func (r *Replica) latestMembers() keyspace.Descriptor {
	return keyspace.Descriptor{Replicas: replicasOf(r.raft().GetConfiguration().Configuration())}
}
