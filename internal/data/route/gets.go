package route

import (
	"bytes"
	"hash/maphash"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var keySeed = maphash.MakeSeed()

// combineGets makes one operation of the gets that read the same key, and returns the calls that are
// left, in place. None of them has been sent yet, so the one read happens while all are waiting, and is
// linearizable for each. This needs no hint, so it helps from the first moment that a key is hot.
//
// A cold key pays for one hash. Keys that share a slot of the table are merely not combined.
func combineGets(calls []call) []call {
	var latest [512]uint16 // by the key's hash: the place in kept, plus one
	kept := calls[:0]
	for _, c := range calls {
		if c.mayJoin && c.op.Kind == pb.Kind_KIND_GET {
			slot := &latest[maphash.Bytes(keySeed, c.op.Key)%uint64(len(latest))]
			if *slot > 0 && sameRead(kept[*slot-1].op, c.op) {
				kept[*slot-1].join(c)
				continue
			}
			*slot = uint16(len(kept) + 1)
		}
		kept = append(kept, c)
	}
	return kept
}

// sameRead compares all that decides a get's result, or whom it is counted for. It passes over
// max_staleness: a link carries only gets that insist on none, or that no cache will see.
func sameRead(a, b *peerpb.Op) bool {
	return bytes.Equal(a.Key, b.Key) && a.Tenant == b.Tenant && a.Lane == b.Lane && a.Generation == 0 && b.Generation == 0 &&
		a.KnownVersion == b.KnownVersion && a.Caller == b.Caller && a.Counted == b.Counted
}

func (c *call) join(other call) {
	if c.joined == nil { // the operation belongs to the first caller, who may send it again
		c.op = c.op.CloneVT()
		c.op.Combined = true
	}
	c.op.Absorbed += 1 + other.op.Absorbed
	if c.op.Deadline != 0 && (other.op.Deadline == 0 || other.op.Deadline > c.op.Deadline) {
		c.op.Deadline = other.op.Deadline
	}
	c.joined, c.weight = append(c.joined, other.done), c.weight+other.weight
}

// CombineForwarded is combineGets for the operations that a node is about to forward in one frame. Each
// operation has the done function at its index. Both slices are shortened in place.
func CombineForwarded(ops []*peerpb.Op, dones []func(*pb.Result)) ([]*peerpb.Op, []func(*pb.Result)) {
	calls := make([]call, len(ops))
	for i, op := range ops {
		calls[i] = call{op: op, done: dones[i], mayJoin: true}
	}
	calls = combineGets(calls)
	for i := range calls {
		if ops[i], dones[i] = calls[i].op, calls[i].done; calls[i].joined != nil {
			dones[i] = calls[i].answer
		}
	}
	return ops[:len(calls)], dones[:len(calls)]
}
