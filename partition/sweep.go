package partition

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/storage"
)

// A key is absent from the moment that it expires. Sweeping only frees its space.

const (
	sweepInterval = time.Second
	// In one interval a partition looks at this many rows that are not due, and
	// proposes this many entries of this many removals.
	sweepRows     = 20_000
	sweepEntries  = 32
	sweepRemovals = 1000
	sweepBytes    = 256 << 10
)

// sweeper is a replica's pass over what may have expired: first the records, then the
// remembered requests. Only the host's sweep goroutine touches the cursor.
type sweeper struct {
	// due is the earliest expiry known, and at first 0, since nothing is.
	due atomic.Int64

	passing  bool
	requests bool
	cursor   storage.Request
}

func (s *sweeper) expect(expiry storage.Timestamp) {
	for due := s.due.Load(); expiry != 0 && int64(expiry) < due; due = s.due.Load() {
		if s.due.CompareAndSwap(due, int64(expiry)) {
			return
		}
	}
}

func (h *Host) sweep() {
	for _, r := range h.replicas() {
		s := &r.sweeper
		if r.Leading() && r.state.Load().ClockEpoch < h.config.Clock.Read().Epoch {
			r.proposeSweep(new(peerpb.Sweep)) // an idle partition must learn of a reset too
		}
		if !r.Leading() || r.state.Load().Frozen != nil || !s.passing && s.due.Load() > h.config.Clock.SurelyPast().UnixNano() {
			continue
		}
		if !s.passing {
			s.passing, s.requests, s.cursor = true, false, storage.Request{}
			s.due.Store(math.MaxInt64)
		}
		for entries, rows := 0, sweepRows; s.passing && entries < sweepEntries && rows > 0; entries++ {
			if sweep := r.collectExpired(&rows); len(sweep.Addresses)+len(sweep.Requests) > 0 && !r.proposeSweep(sweep) {
				s.passing = false
				s.due.Store(0)
			}
		}
	}
}

func (r *Replica) proposeSweep(sweep *peerpb.Sweep) bool {
	ctx, cancel := context.WithTimeout(r.ctx, sweepInterval)
	defer cancel()
	if !r.proposing.Acquire(ctx) {
		return false
	}
	defer r.proposing.Release()
	growth := r.newGrowthMeter()
	growth.watchSweep(sweep)
	defer growth.settle()
	_, err := r.propose(ctx, &peerpb.Command{Change: &peerpb.Command_Sweep{Sweep: sweep}})
	if err != nil {
		r.tallies.forget() // it may yet apply, unmeasured
	}
	for _, key := range sweep.Requests { // so that the partition is counted again
		r.writtenBytes.Add(requestBytes(storage.Request{Address: keyspace.Address(key.Address), ID: string(key.Id)}))
	}
	return err == nil && r.state.Load().Frozen == nil
}

// collectExpired goes on from the cursor, until it has filled an entry, used up the
// rows or ended a phase.
func (r *Replica) collectExpired(rows *int) *peerpb.Sweep {
	s, state := &r.sweeper, r.state.Load()
	owned, now := state.Range, storage.Timestamp(r.host.config.Clock.SurelyPast().UnixNano())
	view := r.host.config.Store.View()
	defer view.Close()
	if s.cursor.Address < owned.Start {
		s.cursor = storage.Request{Address: owned.Start}
	}
	sweep, bytes := new(peerpb.Sweep), 0
	full := func() bool {
		return *rows <= 0 || bytes > sweepBytes || len(sweep.Addresses)+len(sweep.Requests) == sweepRemovals
	}
	expired := func(row storage.Request, expiry storage.Timestamp) bool {
		if expiry > now && (!s.requests || !state.OutlivesReset(expiry)) {
			*rows--
			s.expect(expiry)
			return false
		}
		bytes += len(row.Address) + len(row.ID)
		return true
	}

	if s.requests {
		for request, expiry := range view.Requests(s.cursor, owned.End) {
			if s.cursor = request; full() {
				return sweep
			}
			if expired(request, expiry) {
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
