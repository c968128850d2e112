package maintenance

import (
	"math"
	"sync/atomic"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/storage"
)

const (
	// In one step a partition looks at up to sweepRows rows that are not due, and
	// proposes up to sweepEntries entries.
	sweepRows    = 20_000
	sweepEntries = 32
	sweepBytes   = 256 << 10
	// SweepRemovals is the most rows that one entry removes.
	SweepRemovals = 1000
	// A step that removes this many rows has found about a tenth or more of its rows expired.
	backlogRows = sweepRows / 10
)

// Sweeper frees the space of one replica's expired rows, which already read as absent. A pass goes
// over the records first, and then over the remembered requests. One goroutine calls Step.
type Sweeper struct {
	Replica
	// Propose commits a sweep, and reports whether it took effect.
	Propose func(*peerpb.Sweep) bool

	// due is the earliest expiry known. At first it is 0, so that a pass finds it out.
	due atomic.Int64
	// passing is set during a pass, and requests once the pass has come to the requests.
	passing  bool
	requests bool
	cursor   storage.Request
}

// Expect notes that a row expires at some time, unless that is 0. Any goroutine may call it.
func (s *Sweeper) Expect(expiry storage.Timestamp) {
	for due := s.due.Load(); expiry != 0 && int64(expiry) < due; due = s.due.Load() {
		if s.due.CompareAndSwap(due, int64(expiry)) {
			return
		}
	}
}

// Step does a bounded amount of work, if this replica leads and anything may have expired. It reports
// whether there is a backlog, so that the next step should not wait for a whole interval.
func (s *Sweeper) Step() (backlog bool) {
	if s.Group.Leading() && s.State().ClockEpoch < s.Clock.Read().Epoch {
		s.Propose(new(peerpb.Sweep)) // an idle partition must learn of a reset of the clock too
	}
	if !s.Group.Leading() || s.State().Frozen != nil || !s.passing && s.due.Load() > s.Clock.SurelyPast().UnixNano() {
		return false
	}
	if !s.passing {
		s.passing, s.requests, s.cursor = true, false, storage.Request{}
		s.due.Store(math.MaxInt64)
	}
	removed := 0
	for entries, rows := 0, sweepRows; s.passing && entries < sweepEntries && rows > 0; entries++ {
		sweep := s.collectExpired(&rows)
		found := len(sweep.Addresses) + len(sweep.Requests)
		if removed += found; found > 0 && !s.Propose(sweep) {
			s.passing = false
			s.due.Store(0)
			return false
		}
	}
	return removed >= backlogRows
}

// Idle reports whether Step will have nothing to do until the replica changes or the clock is reset.
func (s *Sweeper) Idle() bool {
	return !s.Group.Leading() || !s.passing && s.due.Load() == math.MaxInt64 && s.State().ClockEpoch >= s.Clock.Read().Epoch
}

// collectExpired goes on from the cursor until it has filled an entry, used up the rows that it may
// look at, or come to the end of the records or of the requests.
func (s *Sweeper) collectExpired(rows *int) *peerpb.Sweep {
	state := s.State()
	owned, now := state.Range, storage.Timestamp(s.Clock.SurelyPast().UnixNano())
	view := s.Store.View()
	defer view.Close()
	if s.cursor.Address < owned.Start {
		s.cursor = storage.Request{Address: owned.Start}
	}
	sweep, bytes := new(peerpb.Sweep), 0
	full := func() bool {
		return *rows <= 0 || bytes > sweepBytes || len(sweep.Addresses)+len(sweep.Requests) == SweepRemovals
	}
	expired := func(row storage.Request, expiry storage.Timestamp) bool {
		if expiry > now && (!s.requests || !state.OutlivesReset(expiry)) {
			*rows--
			s.Expect(expiry)
			return false
		}
		bytes += len(row.Address) + len(row.ID)
		return true
	}

	if s.requests {
		for request, row := range view.Requests(s.cursor, owned.End) {
			if s.cursor = request; full() {
				return sweep
			}
			if expired(request, storage.Timestamp(row.ExpireTime)) {
				sweep.Requests = append(sweep.Requests, &peerpb.RequestKey{Address: []byte(request.Address), Id: []byte(request.ID)})
			}
		}
		s.passing = false
		return sweep
	}
	for address, expiry := range view.Expiries(keyspace.Range{Start: min(s.cursor.Address, owned.End), End: owned.End}) {
		if s.cursor.Address = address; full() {
			return sweep
		}
		if expired(s.cursor, expiry) {
			sweep.Addresses = append(sweep.Addresses, []byte(address))
		}
	}
	s.requests, s.cursor = true, storage.Request{}
	return sweep
}
