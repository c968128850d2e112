package workload

import (
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// How long the calls that are open at the end of a run have to finish, before
	// they count as errors.
	finishGrace = 10 * time.Second
	// A store that refuses at once is not hammered.
	pauseAfterError = 10 * time.Millisecond
	// How soon a sleeping caller sees that the run is over.
	longestSleep = 50 * time.Millisecond
)

// Options shape a run.
type Options struct {
	// Duration is how long the run lasts, unless it is stopped first. 0 is for ever.
	Duration time.Duration
	// Callers is the number of concurrent calls, over all clients.
	Callers int
	// Rate, if above 0, makes the load open-loop: so many operations fall due each
	// second, and their latency counts from then, whenever they are sent.
	Rate float64
	// Even spreads the workload's operations evenly over its keys.
	Even bool
	// EachSecond, if set, is given each point of the timeline as it is made.
	EachSecond func(Second)
}

// Run is a workload in progress.
type Run struct {
	options   Options
	id        uint32 // never 0, which marks loaded values
	start     time.Time
	unixStart uint32
	histories []history // one for each key of the dataset
	callers   []*caller

	even      atomic.Bool
	over      atomic.Bool
	scheduled atomic.Int64 // operations of an open loop that callers have taken on

	stop   context.CancelFunc
	done   chan struct{}
	report Report // readable once done is closed
}

// Start begins a run on keys that have been loaded. When ctx ends, the run stops
// as if by Stop.
func (w *Workload) Start(ctx context.Context, clients Clients, options Options) *Run {
	if options.Duration == 0 {
		options.Duration = math.MaxInt64
	}
	r := &Run{
		options: options, id: rand.Uint32() | 1, start: time.Now(),
		histories: make([]history, len(w.data.keys)), done: make(chan struct{}),
	}
	r.unixStart = uint32(r.start.Unix())
	r.even.Store(options.Even)
	calls, abandon := context.WithCancel(context.WithoutCancel(ctx))
	ctx, r.stop = context.WithCancel(ctx)

	var working sync.WaitGroup
	launch := func(loop func(*caller)) {
		own, release := context.WithCancel(calls)
		n := len(r.callers)
		c := &caller{ctx: own, run: r, data: w.data, store: clients[n%len(clients)], random: rand.New(rand.NewPCG(uint64(r.id), uint64(n)))}
		r.callers = append(r.callers, c)
		working.Go(func() {
			defer release()
			loop(c)
		})
	}
	loop := r.closedLoop
	if options.Rate > 0 {
		loop = r.openLoop
	}
	for range options.Callers {
		launch(func(c *caller) { loop(c, w.next) })
	}
	if w.side != nil {
		launch(func(c *caller) { r.sideLoop(c, w.side, w.sideInterval) })
	}

	go func() {
		defer close(r.done)
		defer r.stop()
		defer abandon()
		tally := r.watch(ctx)
		r.over.Store(true)
		defer time.AfterFunc(finishGrace, abandon).Stop()
		working.Wait()
		tally.closeLate(r.callers)
		r.report = tally.report(w.Name, r.start, options)
	}()
	return r
}

// SetEven switches a run between even load and the workload's own.
func (r *Run) SetEven(even bool) { r.even.Store(even) }

// Completed returns the number of operations that have succeeded so far.
func (r *Run) Completed() int64 {
	var total int64
	for _, c := range r.callers {
		total += c.log.completed()
	}
	return total
}

// Wait returns the report once the run is over.
func (r *Run) Wait() Report {
	<-r.done
	return r.report
}

// Stop ends the run early, lets open calls finish and returns the report.
func (r *Run) Stop() Report {
	r.stop()
	return r.Wait()
}

// watch gathers the callers' logs each second until the run should end.
func (r *Run) watch(ctx context.Context) *tally {
	t := newTally()
	for ctx.Err() == nil && t.elapsed < r.options.Duration {
		next := min(t.elapsed.Truncate(time.Second)+time.Second, r.options.Duration)
		select {
		case <-ctx.Done():
		case <-time.After(next - time.Since(r.start)):
		}
		second := t.closeSecond(r.callers, time.Since(r.start))
		if r.options.EachSecond != nil {
			r.options.EachSecond(second)
		}
	}
	return t
}

func (r *Run) closedLoop(c *caller, op operation) {
	for c.due = time.Since(r.start); !r.over.Load(); {
		c.due = r.perform(c, op)
	}
}

func (r *Run) openLoop(c *caller, op operation) {
	for {
		due := float64(r.scheduled.Add(1)-1) / r.options.Rate * float64(time.Second)
		if due >= float64(r.options.Duration) {
			return
		}
		if c.due = time.Duration(due); !r.sleepUntil(c.due) {
			return
		}
		r.perform(c, op)
	}
}

func (r *Run) sideLoop(c *caller, op operation, interval time.Duration) {
	for r.sleepUntil(c.due) {
		c.due = max(r.perform(c, op), c.due+interval)
	}
}

// perform does and logs one operation, and returns when the caller was free again.
func (r *Run) perform(c *caller, op operation) time.Duration {
	if err := op(c); err != nil {
		c.log.failure(err)
		time.Sleep(pauseAfterError)
		return time.Since(r.start)
	}
	now := time.Since(r.start)
	c.log.success(now - c.due)
	return now
}

// sleepUntil reports false if the run ends first.
func (r *Run) sleepUntil(due time.Duration) bool {
	for !r.over.Load() {
		wait := due - time.Since(r.start)
		if wait <= 0 {
			return true
		}
		time.Sleep(min(wait, longestSleep))
	}
	return false
}
