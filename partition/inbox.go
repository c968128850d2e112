package partition

import (
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// inbox takes all messages from the transport, and hands each to its replica.
type inbox struct {
	*shared
	topology *topology
	// linkLost is raised when a link breaks, since a leader may have gone with it.
	linkLost syncx.Signal
	// led keeps the heartbeats of each replica. It belongs to the goroutine that calls GroupHeartbeats.
	led rota[[]addressedHeartbeat]

	// repeats has an item for each place in each peer's last list of heartbeats. It holds for the
	// replicas of repeatsFor.
	repeatsMu  sync.Mutex
	repeats    map[keyspace.NodeID][]consensus.Repeat
	repeatsFor *replicaSet
}

type addressedHeartbeat struct {
	to        keyspace.NodeID
	heartbeat *peerpb.GroupHeartbeat
}

func (in *inbox) Handle(from keyspace.NodeID, m *peerpb.Message) {
	if !in.config.Transport.Introduced() {
		in.config.Transport.Reply(from, m, 0, consensus.Absent)
		return
	}
	switch body := m.Body.(type) {
	case *peerpb.Message_TermCheck:
		in.config.Transport.Reply(from, m, 0, in.answerTermCheck(body.TermCheck))
	case *peerpb.Message_GroupHeartbeat:
		in.receiveHeartbeat(from, body.GroupHeartbeat)
	case *peerpb.Message_ReadIndex:
		in.answerReadIndex(from, m)
	default:
		if !in.passToGroup(from, m) {
			in.config.Transport.Reply(from, m, 0, consensus.Absent)
		}
	}
}

// passToGroup has a message of raft's handled in the background, and reports false if it cannot be.
func (in *inbox) passToGroup(from keyspace.NodeID, m *peerpb.Message) bool {
	// A group has few requests under way to a peer. It gives up and sends others only if this node is
	// stuck, so a stuck node takes none, or they would pile up.
	if in.disk.stalled() {
		return false
	}
	id, replica := keyspace.PartitionID(m.Partition), keyspace.ReplicaID(m.ToReplica)
	handle := func() {
		term, answer := keyspace.Term(0), consensus.Absent
		if r := in.topology.findOrStart(id, replica); r != nil {
			term, answer = r.group.Receive(keyspace.Replica{Node: from, ID: keyspace.ReplicaID(m.FromReplica)}, m)
		}
		in.config.Transport.Reply(from, m, term, answer)
	}
	if r := in.registry.running(id, replica); r != nil && m.GetAppend() != nil {
		return r.appends.Run(in.tasks, 2*consensus.MaxInFlight, handle)
	}
	return in.tasks.Spawn(handle)
}

func (in *inbox) Lost(keyspace.NodeID) { in.linkLost.Raise() }

// GroupHeartbeats returns the heartbeats of all partitions that this node leads, by peer.
func (in *inbox) GroupHeartbeats() map[keyspace.NodeID][]*peerpb.GroupHeartbeat {
	if in.disk.stalled() {
		return nil
	}
	in.led.visit(in.shared, func(r *Replica, kept *[]addressedHeartbeat) time.Duration {
		*kept = (*kept)[:0]
		r.group.Heartbeats.Each(func(to keyspace.NodeID, heartbeat *peerpb.GroupHeartbeat) {
			*kept = append(*kept, addressedHeartbeat{to, heartbeat})
		})
		return restIf(len(*kept) == 0 || r.group.Idle())
	})
	heartbeats := map[keyspace.NodeID][]*peerpb.GroupHeartbeat{}
	for i := range in.led.places {
		for _, item := range in.led.places[i].kept {
			heartbeats[item.to] = append(heartbeats[item.to], item.heartbeat)
		}
	}
	return heartbeats
}

// HandleHeartbeats takes a peer's heartbeats. An idle peer sends the same list each time.
func (in *inbox) HandleHeartbeats(from keyspace.NodeID, heartbeats []*peerpb.GroupHeartbeat) {
	if !in.config.Transport.Introduced() {
		return
	}
	in.repeatsMu.Lock()
	defer in.repeatsMu.Unlock()
	if set := in.registry.current.Load(); set != in.repeatsFor {
		in.repeats, in.repeatsFor = map[keyspace.NodeID][]consensus.Repeat{}, set
	}
	repeats, now := in.repeats[from], in.config.Clock.Uptime()
	if len(repeats) != len(heartbeats) {
		repeats = make([]consensus.Repeat, len(heartbeats))
		in.repeats[from] = repeats
	}
	for i, heartbeat := range heartbeats {
		if !repeats[i].Takes(heartbeat, now) {
			repeats[i] = in.receiveHeartbeat(from, heartbeat)
		}
	}
}

func (in *inbox) receiveHeartbeat(from keyspace.NodeID, heartbeat *peerpb.GroupHeartbeat) consensus.Repeat {
	r := in.registry.running(keyspace.PartitionID(heartbeat.Partition), keyspace.ReplicaID(heartbeat.ToReplica))
	if r == nil {
		return consensus.Repeat{}
	}
	return r.group.Heartbeats.Receive(keyspace.Replica{Node: from, ID: keyspace.ReplicaID(heartbeat.FromReplica)}, heartbeat)
}

// answerTermCheck takes part in other leaders' ReadIndex rounds. Only a running replica confirms a term.
func (in *inbox) answerTermCheck(check *peerpb.TermCheck) *peerpb.Answer {
	answer := &peerpb.Answer{Confirmed: make([]bool, len(check.Groups))}
	for i, question := range check.Groups {
		r := in.registry.running(keyspace.PartitionID(question.Partition), keyspace.ReplicaID(question.ToReplica))
		answer.Confirmed[i] = r != nil && r.group.Reads.ConfirmsTerm(keyspace.Term(question.Term))
	}
	return answer
}

// answerReadIndex lets a follower's request share the leader's next round, unless it needs none.
func (in *inbox) answerReadIndex(from keyspace.NodeID, m *peerpb.Message) {
	r := in.registry.running(keyspace.PartitionID(m.Partition), keyspace.ReplicaID(m.ToReplica))
	reply := func(result *pb.Result) {
		var answer *peerpb.Answer
		if result.Code == pb.Code_CODE_OK {
			answer = r.group.Reads.Answer(keyspace.Index(result.Version))
		} else {
			answer = &peerpb.Answer{Index: result.Version}
		}
		in.config.Transport.Reply(from, m, keyspace.Term(result.Number), answer)
	}
	if r == nil || !r.Leading() {
		reply(misrouted)
	} else if index, ok := r.group.Reads.IndexConfirmedBy(from, m); ok {
		reply(&pb.Result{Version: uint64(index), Number: int64(m.Term)})
	} else if refusal := r.reader.queue.push(request{op: indexOnly, done: reply}); refusal != nil {
		reply(refusal)
	}
}
