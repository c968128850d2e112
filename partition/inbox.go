package partition

import (
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// inbox takes the messages of all replicas from the transport.
type inbox struct{ *Host }

func (in inbox) Handle(from keyspace.NodeID, m *peerpb.Message) {
	if !in.config.Transport.Introduced() {
		in.config.Transport.Reply(from, m, 0, consensus.Absent)
		return
	}
	switch body := m.Body.(type) {
	case *peerpb.Message_Confirm:
		in.config.Transport.Reply(from, m, 0, in.answerConfirm(body.Confirm))
	case *peerpb.Message_Claim:
		in.Claimed(from, []*peerpb.Claim{body.Claim})
	case *peerpb.Message_ReadIndex:
		in.answerReadIndex(from, m)
	default:
		// Each group has one request under way to a peer. It gives up and sends another only
		// if this node is stuck, and then none is taken.
		if in.stalled() {
			in.config.Transport.Reply(from, m, 0, consensus.Absent)
			return
		}
		in.spawn(func() {
			term, answer := keyspace.Term(0), consensus.Absent
			if r := in.addressee(keyspace.PartitionID(m.Partition), keyspace.ReplicaID(m.ToReplica)); r != nil {
				term, answer = r.group.Receive(keyspace.Replica{Node: from, ID: keyspace.ReplicaID(m.FromReplica)}, m)
			}
			in.config.Transport.Reply(from, m, term, answer)
		})
	}
}

func (in inbox) Lost(keyspace.NodeID) { in.suspicion.Raise() }

// Claims returns the heartbeats of all partitions that this node leads, by peer.
func (in inbox) Claims() map[keyspace.NodeID][]*peerpb.Claim {
	if in.stalled() {
		return nil
	}
	claims := map[keyspace.NodeID][]*peerpb.Claim{}
	for _, r := range in.replicas() {
		r.group.Heartbeats.Each(func(to keyspace.NodeID, claim *peerpb.Claim) { claims[to] = append(claims[to], claim) })
	}
	return claims
}

// Claimed takes a peer's heartbeats.
func (in inbox) Claimed(from keyspace.NodeID, claims []*peerpb.Claim) {
	if !in.config.Transport.Introduced() {
		return
	}
	for _, claim := range claims {
		if r := in.running(keyspace.PartitionID(claim.Partition), keyspace.ReplicaID(claim.ToReplica)); r != nil {
			r.group.Heartbeats.Receive(keyspace.Replica{Node: from, ID: keyspace.ReplicaID(claim.FromReplica)}, claim)
		}
	}
}

// answerConfirm takes part in other leaders' ReadIndex rounds. Only a running replica confirms a term.
func (in inbox) answerConfirm(confirm *peerpb.Confirm) *peerpb.Answer {
	answer := &peerpb.Answer{Confirmed: make([]bool, len(confirm.Claims))}
	for i, question := range confirm.Claims {
		r := in.running(keyspace.PartitionID(question.Partition), keyspace.ReplicaID(question.ToReplica))
		answer.Confirmed[i] = r != nil && r.group.Reads.ConfirmsTerm(keyspace.Term(question.Term))
	}
	return answer
}

// answerReadIndex lets a follower's request share the leader's next round, unless it needs none.
func (in inbox) answerReadIndex(from keyspace.NodeID, m *peerpb.Message) {
	r := in.running(keyspace.PartitionID(m.Partition), keyspace.ReplicaID(m.ToReplica))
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
	} else if refusal := r.reads.push(request{op: indexOnly, done: reply}); refusal != nil {
		reply(refusal)
	}
}

// addressee returns the replica that a peer means. If it is new, it starts empty:
// it may be a voter that missed its partition's birth, and its vote may be needed
// before anyone can send it a snapshot.
func (h *Host) addressee(id keyspace.PartitionID, replica keyspace.ReplicaID) *Replica {
	if r := h.replicas()[id]; r != nil {
		if r.self > replica || h.quarantine.holds(r) {
			return nil
		}
		if r.self == replica {
			return r
		}
		h.remove(r, "it was added again") // so it had been removed
	}
	h.topology.Lock()
	defer h.topology.Unlock()
	if h.replicas()[id] == nil && !h.config.Store.Buried(id, replica) && !h.quarantine.inForce() {
		h.enrol(h.startEmpty(id, replica))
	}
	return h.running(id, replica)
}
