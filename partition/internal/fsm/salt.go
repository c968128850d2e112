package fsm

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/dedup"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// This file applies the steps of salting at a counter's home, the address of the key itself. The
// counter's salt record says which steps are left, and the partition's leader carries them out (see
// internal/data/salt).

const (
	// maxSalts bounds the counters that a partition begins to salt, since their records are part of
	// its state.
	maxSalts = 64
	// saltRest is how long a counter stays unsalted after a call has needed its exact value.
	saltRest = 30 * time.Second
)

// whyNot is the reason why a counter is not salted. It is sent as the number of an outcome.
type whyNot int64

const (
	notThere whyNot = iota + 1
	notNumber
	expires
	tooLarge
	resting
	tooMany
)

var whyNotText = map[whyNot]string{
	notThere:  "the key does not exist",
	notNumber: "its value is not a decimal int64",
	expires:   "the key expires, which stripes cannot",
	tooLarge:  "its value is too near the limit of int64",
	resting:   "a call has just needed its exact value",
	tooMany:   "its partition has " + strconv.Itoa(maxSalts) + " salted counters already",
}

var unsalting = dedup.Outcome{Code: pb.Code_CODE_BUSY}

func (s State) findSalt(address keyspace.Address) (int, bool) {
	return slices.BinarySearchFunc(s.Salts, address, func(r *peerpb.SaltRecord, a keyspace.Address) int {
		return cmp.Compare(keyspace.Address(r.Address), a)
	})
}

func (s State) saltRecord(address keyspace.Address) *peerpb.SaltRecord {
	if i, found := s.findSalt(address); found {
		return s.Salts[i]
	}
	return nil
}

// SaltAt returns the stripes that a reader of this address must add, or nil.
func (s *State) SaltAt(address keyspace.Address) *pb.Salt {
	return s.saltIn(address, peerpb.SaltRecord_PHASE_SEALING)
}

func (s *State) saltIn(address keyspace.Address, latest peerpb.SaltRecord_Phase) *pb.Salt {
	if len(s.Salts) == 0 {
		return nil
	}
	if r := s.saltRecord(address); r.GetPhase() >= peerpb.SaltRecord_PHASE_SALTED && r.Phase <= latest {
		return &pb.Salt{Generation: r.Generation, Stripes: r.Stripes}
	}
	return nil
}

// salter takes a partition's salted counters through their phases.
type salter struct {
	*records
	// changed is set if a salt record has changed since the last commit.
	changed bool
}

// setSalt replaces an address's record or, given nil, removes it.
func (s *salter) setSalt(address keyspace.Address, record *peerpb.SaltRecord) {
	i, found := s.findSalt(address)
	s.Salts, s.changed = slices.Clone(s.Salts), true
	if found {
		s.Salts = slices.Delete(s.Salts, i, i+1)
	}
	if record != nil {
		s.Salts = slices.Insert(s.Salts, i, record)
	}
}

// SaltsChanged reports whether the next commit changes how some counter is to be read. If so, no read
// may see the records from after that commit together with the state from before it.
func (m *Machine) SaltsChanged() bool { return m.salter.changed }

func (s *salter) advanceSalt(record *peerpb.SaltRecord, phase peerpb.SaltRecord_Phase) *peerpb.SaltRecord {
	record = record.CloneVT()
	record.Phase = phase
	s.setSalt(keyspace.Address(record.Address), record)
	return record
}

// admitsWhileSalted reports whether a write can be applied to the home's part alone. If
// not, the counter is unsalted and the write is tried again.
func (s *salter) admitsWhileSalted(address keyspace.Address, op *peerpb.Write) bool {
	record := s.saltRecord(address)
	if record == nil || record.Phase >= peerpb.SaltRecord_PHASE_FOLDED {
		return true
	}
	home, _ := s.batch.Get(address)
	value, _ := strconv.ParseInt(string(home.Value), 10, 64)
	fits := op.Kind == pb.Kind_KIND_ADD && op.Min == nil && op.Max == nil && op.IfVersion == nil && withinShare(value, op.Delta)
	stripeFull := op.Generation == record.Generation
	if !fits || stripeFull {
		s.needsExactValue(address)
	}
	return fits
}

// needsExactValue reports whether a counter has value in its stripes, and if so has it unsalted.
func (s *salter) needsExactValue(address keyspace.Address) bool {
	record := s.saltRecord(address)
	if record == nil || record.Phase >= peerpb.SaltRecord_PHASE_FOLDED {
		return false
	}
	if record.Phase < peerpb.SaltRecord_PHASE_SEALING {
		s.advanceSalt(record, peerpb.SaltRecord_PHASE_SEALING).RestUntil = int64(s.Time.Add(saltRest))
	}
	return true
}

// stepSalt applies a step of salting at the counter's home. A step that is late or repeated changes
// nothing.
func (s *salter) stepSalt(address keyspace.Address, op *peerpb.Write) dedup.Outcome {
	record, step := s.saltRecord(address), op.GetSalting().GetStep()
	at := func(phase peerpb.SaltRecord_Phase) bool {
		return record.GetPhase() == phase && record.Generation == op.Generation
	}
	switch {
	case step == peerpb.SaltingOp_STEP_BEGIN:
		return s.beginSalt(address, record, op.Salting)
	case step == peerpb.SaltingOp_STEP_UNSALT && record != nil && record.Phase < peerpb.SaltRecord_PHASE_SEALING:
		s.advanceSalt(record, peerpb.SaltRecord_PHASE_SEALING)
	case step == peerpb.SaltingOp_STEP_OPENED && at(peerpb.SaltRecord_PHASE_OPENING):
		s.advanceSalt(record, peerpb.SaltRecord_PHASE_SALTED)
	case step == peerpb.SaltingOp_STEP_FOLD && at(peerpb.SaltRecord_PHASE_SEALING):
		s.fold(address, op.Salting)
		s.advanceSalt(record, peerpb.SaltRecord_PHASE_FOLDED)
	case step == peerpb.SaltingOp_STEP_SHRUNK && at(peerpb.SaltRecord_PHASE_FOLDED) && record.RestUntil != 0:
		s.advanceSalt(record, peerpb.SaltRecord_PHASE_RESTING)
	case step == peerpb.SaltingOp_STEP_SHRUNK && at(peerpb.SaltRecord_PHASE_FOLDED),
		step == peerpb.SaltingOp_STEP_FORGET && at(peerpb.SaltRecord_PHASE_RESTING):
		s.setSalt(address, nil)
	}
	record = s.saltRecord(address)
	return dedup.Outcome{Version: record.GetGeneration(), Found: record != nil && record.Phase <= peerpb.SaltRecord_PHASE_SALTED}
}

func (s *salter) beginSalt(address keyspace.Address, record *peerpb.SaltRecord, begin *peerpb.SaltingOp) dedup.Outcome {
	switch record.GetPhase() {
	case peerpb.SaltRecord_PHASE_OPENING, peerpb.SaltRecord_PHASE_SALTED:
		if begin.ByOperator {
			s.advanceSalt(record, record.Phase).ByOperator = true
		}
		return dedup.Outcome{Version: record.Generation, Found: true}
	case peerpb.SaltRecord_PHASE_SEALING, peerpb.SaltRecord_PHASE_FOLDED:
		return unsalting
	}
	if why := s.whyNotSalt(address, record, begin); why != 0 {
		return dedup.Outcome{Code: pb.Code_CODE_INVALID, Number: int64(why)}
	}
	s.Version++
	s.setSalt(address, &peerpb.SaltRecord{
		Address: []byte(address), Generation: s.Version, Stripes: min(max(begin.Stripes, 1), keyspace.MaxStripes),
		Phase: peerpb.SaltRecord_PHASE_OPENING, ByOperator: begin.ByOperator,
	})
	return dedup.Outcome{Version: s.Version, Found: true}
}

func (s *salter) whyNotSalt(address keyspace.Address, rests *peerpb.SaltRecord, begin *peerpb.SaltingOp) whyNot {
	home, found := s.live(address)
	value, err := strconv.ParseInt(string(home.Value), 10, 64)
	switch {
	case !found:
		return notThere
	case err != nil:
		return notNumber
	case home.ExpireTime != 0:
		return expires
	case !withinShare(0, value):
		return tooLarge
	case rests != nil && !begin.ByOperator:
		return resting
	case rests == nil && len(s.Salts) >= maxSalts:
		return tooMany
	}
	return 0
}

// fold moves the stripes' sum into the home. The version that readers saw is kept.
func (s *salter) fold(address keyspace.Address, fold *peerpb.SaltingOp) {
	home, _ := s.batch.Get(address)
	value, _ := strconv.ParseInt(string(home.Value), 10, 64)
	version := home.Version + fold.Adds
	s.Version = max(s.Version, version)
	s.set(address, storage.Record{Value: strconv.AppendInt(nil, value+fold.Sum, 10), Version: version})
}
