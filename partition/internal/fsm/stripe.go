package fsm

import (
	"encoding/binary"
	"math"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/dedup"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// share is how far from zero the home and each stripe may go, so that their sum always
// fits an int64.
const share = math.MaxInt64 / (keyspace.MaxStripes + 1)

// stripePhase only advances within a generation. Its values are stored.
type stripePhase byte

const (
	stripeOpen stripePhase = iota + 1
	// A stripe that is stripeSealed takes no more adds. It keeps its sum for readers, and to be folded
	// into the home.
	stripeSealed
	// A stripe that is stripeMarker has been folded. It stays so that it can refuse its generation for
	// good.
	stripeMarker
)

// stripe is one part of a salted counter. It is stored as a record whose version is the
// number of adds, and whose value is the phase, the generation and the sum.
type stripe struct {
	phase      stripePhase
	generation uint64
	sum        int64
	adds       uint64
}

const stripeBytes = 17

// stripeOf returns the zero stripe, of generation 0, for a record that is absent.
func stripeOf(record storage.Record) stripe {
	v := record.Value
	if len(v) != stripeBytes {
		return stripe{}
	}
	return stripe{stripePhase(v[0]), binary.BigEndian.Uint64(v[1:]), int64(binary.BigEndian.Uint64(v[9:])), record.Version}
}

func (s stripe) record() storage.Record {
	value := append(make([]byte, 0, stripeBytes), byte(s.phase))
	value = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(value, s.generation), uint64(s.sum))
	return storage.Record{Value: value, Version: s.adds}
}

var stripeClosed = dedup.Outcome{Code: pb.Code_CODE_STRIPE_CLOSED}

// outcome returns the stripe's part of one generation's value.
func (s stripe) outcome(generation uint64) dedup.Outcome {
	if s.generation != generation || s.phase != stripeOpen && s.phase != stripeSealed {
		return stripeClosed
	}
	return dedup.Outcome{Found: true, Number: s.sum, Version: s.adds}
}

// ReadStripe answers a get at a stripe.
func ReadStripe(record storage.Record, generation uint64) *pb.Result {
	result := new(pb.Result)
	fill(result, stripeOf(record).outcome(generation))
	return result
}

func withinShare(value, delta int64) bool {
	return -share <= delta && delta <= share && -share <= value+delta && value+delta <= share
}

func (r *records) executeAtStripe(address keyspace.Address, op *peerpb.Write) dedup.Outcome {
	record, _ := r.batch.Get(address)
	before := stripeOf(record)
	s, outcome := before.after(op)
	if s != before {
		r.set(address, s.record())
	}
	return outcome
}

func (s stripe) after(op *peerpb.Write) (stripe, dedup.Outcome) {
	current, older := s.generation == op.Generation, s.generation < op.Generation
	if op.Kind == pb.Kind_KIND_ADD {
		// Clients hear of a generation only once all its stripes are open, so a stripe that is not
		// open now never will be.
		if !current || s.phase != stripeOpen {
			return s, stripeClosed
		}
		// The add will be retried at the home, so this stripe must never accept a late copy of it.
		if !withinShare(s.sum, op.Delta) {
			s.phase = stripeSealed
			return s, stripeClosed
		}
		s.sum, s.adds = s.sum+op.Delta, s.adds+1
		return s, dedup.Outcome{}
	}
	switch step := op.GetSalting().GetStep(); {
	case step == peerpb.SaltingOp_STEP_OPEN && older:
		s = stripe{phase: stripeOpen, generation: op.Generation}
	case step == peerpb.SaltingOp_STEP_SEAL:
		if older { // it was never opened, and now cannot be
			s = stripe{phase: stripeSealed, generation: op.Generation}
		} else if current {
			s.phase = max(s.phase, stripeSealed)
		}
		return s, s.outcome(op.Generation)
	case step == peerpb.SaltingOp_STEP_SHRINK && current:
		s = stripe{phase: stripeMarker, generation: op.Generation}
	}
	return s, dedup.Outcome{}
}
