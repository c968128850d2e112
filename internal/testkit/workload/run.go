package workload

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// How long the calls that are open at the end of a run have to finish, before
// they count as errors.
const finishGrace = 10 * time.Second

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
	// Alone leaves out the offender. The bystanders send what they would have sent beside it.
	Alone bool
	// Stay is how long a moving hot spot stays in one place. 0 means DefaultStay.
	Stay time.Duration
	// EachSecond, if set, is given each point of the timeline as it is made.
	EachSecond func(Second)
}

// Run is a workload in progress.
type Run struct {
	options   Options
	id        runID
	start     time.Time
	unixStart uint32
	histories []history // one for each key of the dataset
	callers   []*caller
	// all counts every operation. apart counts those of bystanders a second time.
	all, apart *tally

	even atomic.Bool
	over atomic.Bool
	// onset is when the even load ended, in nanoseconds from start.
	onset atomic.Int64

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
	options.Stay, options.Rate = cmp.Or(options.Stay, DefaultStay), cmp.Or(options.Rate, w.rate)
	r := &Run{
		options: options, id: newRunID(), start: time.Now(),
		histories: make([]history, len(w.data.keys)), done: make(chan struct{}),
		all: newTally(), apart: newTally(),
	}
	r.unixStart = uint32(r.start.Unix())
	r.even.Store(options.Even)
	calls, abandon := context.WithCancel(context.WithValue(context.WithoutCancel(ctx), runKey{}, r))
	ctx, r.stop = context.WithCancel(ctx)

	var working sync.WaitGroup
	launch := func(loop func(*caller)) {
		own, release := context.WithCancel(calls)
		n := len(r.callers)
		c := &caller{ctx: own, number: n, run: r, data: w.data, store: clients.at(n), random: rand.New(rand.NewPCG(uint64(r.id), uint64(n)))}
		r.callers = append(r.callers, c)
		r.all.logs, r.apart.logs = append(r.all.logs, &c.log), append(r.apart.logs, &c.apart)
		working.Go(func() {
			defer release()
			loop(c)
		})
	}
	teams := []*team{{callers: options.Callers, rate: options.Rate, next: w.next}}
	var bystanders Clients
	if w.crowd != nil {
		teams, bystanders = w.crowd.teams(clients, options)
	}
	refusedBefore := bystanders.Replies().Refusals
	for _, t := range teams {
		for range t.callers {
			launch(func(c *caller) { r.loop(c, t) })
		}
	}
	if w.side != nil {
		launch(func(c *caller) { r.sideLoop(c, w.side, w.sideInterval) })
	}

	go func() {
		defer close(r.done)
		defer r.stop()
		defer abandon()
		r.watch(ctx)
		r.over.Store(true)
		defer time.AfterFunc(finishGrace, abandon).Stop()
		working.Wait()
		r.report = r.summarize(w.Name, r.all, teams)
		if w.crowd != nil {
			r.report.Bystanders = &Bystanders{r.summarize(w.Name, r.apart, teams[:1]), bystanders.Replies().Refusals - refusedBefore}
		}
	}()
	return r
}

func (r *Run) summarize(name string, t *tally, teams []*team) Report {
	t.closeLate()
	var unsent int64
	for _, team := range teams {
		due := int64(team.rate * min(t.elapsed, r.options.Duration).Seconds())
		unsent += max(0, due-team.sent.Load())
	}
	return t.report(name, r.start, unsent)
}

// BeginIncident switches a run from even load to the workload's own.
func (r *Run) BeginIncident() {
	r.onset.Store(int64(time.Since(r.start)))
	r.even.Store(false)
}

// Completed returns the number of operations that have succeeded so far.
func (r *Run) Completed() int64 {
	return slicex.Sum(r.callers, func(c *caller) int64 { return c.log.completed() })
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
func (r *Run) watch(ctx context.Context) {
	for t := r.all; ctx.Err() == nil && t.elapsed < r.options.Duration; {
		next := min(t.elapsed.Truncate(time.Second)+time.Second, r.options.Duration)
		syncx.Sleep(ctx, next-time.Since(r.start))
		now := time.Since(r.start)
		second := t.closeSecond(now)
		r.apart.closeSecond(now)
		if r.options.EachSecond != nil {
			r.options.EachSecond(second)
		}
	}
}
