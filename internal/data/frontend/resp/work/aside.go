package work

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/view"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// A line waits as long as it must for its own key, but only briefly for any other, whose partition may be down.
// The jobs that may be at fault then step aside. Each makes its read by itself, and joins the line again once
// that has been answered.

const (
	// A line waits readTime for other keys. That doubles whenever a job comes back, so slow reads still get through.
	readTime     = 500 * time.Millisecond
	maxDoublings = 6
)

// stallError says that a line has stopped waiting for a read.
type stallError struct {
	suspects []*job
	// repeat makes a suspect's part of the read.
	repeat func(*job, view.Store) error
}

func (*stallError) Error() string { return "a read was not answered in time" }

// impatient is the source of one round's view.
type impatient struct {
	view.Store
	// line is empty for a job that has no line, and so holds up no other.
	line []byte
	// A read is for running or, until that is set, for all readers.
	readers []*job
	running *job
}

func (s *impatient) leavesLine(keys [][]byte) bool {
	return slices.ContainsFunc(keys, func(key []byte) bool { return !bytes.Equal(key, s.line) })
}

// Read implements view.Source.
func (s *impatient) Read(keys [][]byte) (records []view.Record, err error) {
	if !s.leavesLine(keys) {
		return s.Store.Read(keys)
	}
	stall := &stallError{[]*job{s.running}, func(_ *job, store view.Store) error {
		_, err := store.Read(keys)
		return err
	}}
	if s.running == nil {
		stall = &stallError{s.leastTried(), func(j *job, store view.Store) error {
			v := view.New(store, time.Now)
			v.Fetch(j.appendReads(nil)...)
			return v.Err()
		}}
	}
	err = s.briefly(stall, func(store view.Store) (err error) {
		records, err = store.Read(keys)
		return err
	})
	return records, err
}

// List implements view.Source.
func (s *impatient) List(start, end []byte, limit int) (keys [][]byte, err error) {
	stall := &stallError{[]*job{s.running}, func(_ *job, store view.Store) error {
		_, err := store.List(start, end, limit)
		return err
	}}
	err = s.briefly(stall, func(store view.Store) (err error) {
		keys, err = store.List(start, end, limit)
		return err
	})
	return keys, err
}

// leastTried returns those of the readers of other keys that have been aside least often. The rest have shown
// that their keys can be read, and so keep their turn.
func (s *impatient) leastTried() (suspects []*job) {
	var keys [][]byte
	for _, j := range s.readers {
		switch keys = j.appendReads(keys[:0]); {
		case !s.leavesLine(keys):
		case len(suspects) == 0 || j.asides < suspects[0].asides:
			suspects = append(suspects[:0], j)
		case j.asides == suspects[0].asides:
			suspects = append(suspects, j)
		}
	}
	return suspects
}

// briefly returns stall if a read takes too long.
func (s *impatient) briefly(stall *stallError, read func(view.Store) error) error {
	if len(s.line) == 0 {
		return read(s.Store)
	}
	ctx, cancel := context.WithTimeout(s.Context, readTime<<min(stall.suspects[0].asides, maxDoublings))
	defer cancel()
	store := s.Store
	store.Context = ctx
	err := read(store)
	if err != nil && ctx.Err() != nil && s.Context.Err() == nil {
		return stall
	}
	return err
}

// setAside takes a stall's suspects out of the group. They count as waiting meanwhile.
func (g *group) setAside(stall *stallError) {
	g.jobs = slices.DeleteFunc(g.jobs, func(j *job) bool { return slices.Contains(stall.suspects, j) })
	r := g.Runner
	for _, j := range stall.suspects {
		j.asides++
		r.addWaiting(j.bytes)
		r.workers.Go(func() {
			ctx, cancel := context.WithDeadline(r.ctx, r.deadlineOf(j))
			defer cancel()
			err := stall.repeat(j, r.storeFor(ctx, j))
			if r.addWaiting(-j.bytes); err != nil && ctx.Err() != nil {
				j.done(&peerpb.JobOutcome{Refusal: lateRefusal(err)})
			} else {
				r.enqueue(j) // its round meets any other error again, and judges it
			}
		})
	}
}

func (r *Runner) addWaiting(bytes int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waitingBytes += bytes
}
