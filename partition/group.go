package partition

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// Raft's own timers are slow, as a fallback. Its heartbeats never reach the network
// (see outbox), and elections normally begin sooner (see elect.go).
const (
	raftTimeout = 3 * time.Second
	// A leader that has no majority alive for this long steps down.
	leaseTimeout = 2 * time.Second
	// How often an idle leader checks each follower's log.
	idleAppendInterval = 10 * time.Second
	maxAppendEntries   = 16
	never              = 100 * 365 * 24 * time.Hour
)

func (r *Replica) raftConfig() *raft.Config {
	return &raft.Config{
		ProtocolVersion:          raft.ProtocolVersionMax,
		LocalID:                  serverID(r.member()),
		HeartbeatTimeout:         raftTimeout,
		ElectionTimeout:          raftTimeout,
		LeaderLeaseTimeout:       leaseTimeout,
		CommitTimeout:            idleAppendInterval,
		MaxAppendEntries:         maxAppendEntries,
		SnapshotInterval:         never,
		SnapshotThreshold:        math.MaxUint64,
		NoSnapshotRestoreOnStart: true,
		NoLegacyTelemetry:        true,
		Logger:                   hclog.NewNullLogger(),
	}
}

func (r *Replica) member() keyspace.Replica { return keyspace.Replica{Node: r.node(), ID: r.self} }

// serverID is a replica's name in raft's configuration, and its address there too.
func serverID(member keyspace.Replica) raft.ServerID {
	var id [41]byte
	return raft.ServerID(appendMember(id[:0], member))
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

// deliver hands raft a request as if it had come from the network, and returns its
// response, or nil if the replica stopped.
func deliver[Response any](r *Replica, request raft.WithRPCHeader) *Response {
	responses := make(chan raft.RPCResponse, 1)
	select {
	case r.rpcs <- raft.RPC{Command: request, RespChan: responses}:
	case <-r.ctx.Done():
		return nil
	}
	select {
	case response := <-responses:
		typed, _ := response.Response.(*Response)
		return typed
	case <-r.ctx.Done():
		return nil
	}
}

func headerFrom(member keyspace.Replica) raft.RPCHeader {
	id := []byte(serverID(member))
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: id, Addr: id}
}

var anonymous = raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}

var errStopped = errors.New("the replica stopped")

// outcome waits for a future. The wait has a goroutine of its own, since raft may
// leave a future unanswered when it shuts down.
func (r *Replica) outcome(ctx context.Context, begin func() raft.Future) error {
	errs := make(chan error, 1)
	r.futures.Add(1)
	go func() {
		defer r.futures.Add(-1)
		errs <- begin().Error()
	}()
	select {
	case err := <-errs:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-r.ctx.Done():
		return errStopped
	}
}

// notProposed reports whether an error proves that nothing reached the log.
func notProposed(err error) bool {
	return errors.Is(err, raft.ErrNotLeader) || errors.Is(err, raft.ErrLeadershipTransferInProgress)
}

// markers is raft's snapshot store. The only snapshot is the applied state itself,
// so raft starts from there and replays nothing twice. Data never passes through it.
type markers struct{ replica *Replica }

// marker stands in for a snapshot's content.
type marker struct {
	io.ReadCloser
	meta *raft.SnapshotMeta
}

func (m markers) meta() *raft.SnapshotMeta {
	state := m.replica.state.Load()
	return &raft.SnapshotMeta{
		Version: raft.SnapshotVersionMax, ID: "applied", Index: uint64(state.Applied), Term: uint64(state.AppliedTerm),
		Configuration: configurationOf(state.Replicas), ConfigurationIndex: uint64(state.Applied),
	}
}

func (m markers) List() ([]*raft.SnapshotMeta, error) {
	if m.replica.empty() {
		return nil, nil
	}
	return []*raft.SnapshotMeta{m.meta()}, nil
}

func (m markers) Open(string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	meta := m.meta()
	return meta, marker{io.NopCloser(strings.NewReader("")), meta}, nil
}

func (markers) Create(raft.SnapshotVersion, uint64, uint64, raft.Configuration, uint64, raft.Transport) (raft.SnapshotSink, error) {
	return nil, errNoRaftSnapshots
}

var errNoRaftSnapshots = errors.New("snapshots are taken and installed outside raft")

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
