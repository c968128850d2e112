package admission

import (
	"maps"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// Taking turns does nothing for a node that is short of CPU: the waiting is then done in
// sockets and in the scheduler, where all wait alike. So when some flows stand out while
// others suffer, the governor holds those to a rate, and looks for the highest at which
// work no longer waits for a CPU.
const (
	// A node is short of CPU while its goroutines wait this long for one, on average.
	shortWait = time.Millisecond
	// A flow is throttled after standing out on so many ticks, which lets other remedies go first.
	suspectTicks = 4
	// It is released when it has not been held back for this long, or has had no bystanders.
	releaseAfter = 5 * time.Second
	maxThrottles = 8

	// In work a second: less than this overloads nothing; nothing is held to less than
	// that; and fewer bystanders than these are worth no throttle.
	leastCulprit, leastRate, leastBystanders = 500, 100, 20
	// A throttle costs its flow at most this many times the bystanders' work. A key or a
	// tenant has other remedies, which must go on seeing its load. One caller has none.
	greatestSacrifice, callersSacrifice = 10, 50

	// A tick multiplies a rate by one of these, the last while the flow sacrifices too much.
	cut, raise, amends = 0.75, 1.02, 1.1

	// A throttle begins with a deep cut, and keeps to it for a while. If the bystanders then
	// slow down in step for so many ticks, the same callers must be waiting for both.
	firstCut, firstCutTime, inStepTicks = 0.4, time.Second, 3
	// Such a flow is spared for a time that doubles.
	firstReprieve, longestReprieve = time.Minute, 16 * time.Minute
)

// observation is what a node saw during one tick.
type observation struct {
	elapsed time.Duration
	cpuWait time.Duration
	// queued is set if there was more work than the window takes.
	queued bool
	// isolated are the tenants that the planner has given a place.
	isolated []keyspace.Tenant
	// samples are of the operations that are under no throttle.
	samples []sample
	// usage is by throttle.
	usage map[Scope]throttleUsage
}

type throttleUsage struct {
	// rate is the work a second that was let through.
	rate     float64
	heldBack bool
}

// verdict is a flow that is to be throttled.
type verdict struct {
	scope Scope
	// rate is the work a second that it may do.
	rate float64
	// surge is set for a whole tenant that was not isolated when this began.
	surge bool

	// As it began: when, the flow's work a second and the others', and the wait for a CPU.
	since        time.Duration
	peak, others float64
	cpuWait      time.Duration

	neededAt time.Duration
	inStep   int // ticks in a row
	// mostOthers is the most work a second that the others have done since, smoothed.
	mostOthers float64
}

type suspect struct {
	ticks        int
	rate, others float64 // smoothed
}

type reprieve struct{ until, length time.Duration }

// governor decides what to throttle, and to what rate. The zero value is ready.
type governor struct {
	verdicts []*verdict
	// observed are the recent verdicts that were not to be carried out.
	observed  []*verdict
	usual     usual
	suspects  map[Scope]*suspect
	reprieves map[Scope]reprieve
	// cpuWait and others, which is the work a second under no throttle, are smoothed.
	cpuWait time.Duration
	others  float64
}

func (g *governor) short() bool { return g.cpuWait > shortWait }

func (g *governor) step(now time.Duration, o observation) {
	total := 0.0
	for _, s := range o.samples {
		total += s.rate
	}
	g.cpuWait, g.others = (g.cpuWait+min(o.cpuWait, 4*shortWait+g.cpuWait))/2, (g.others+total)/2
	g.verdicts = slices.DeleteFunc(g.verdicts, func(v *verdict) bool {
		// A surge is held back only until its tenant is isolated.
		return v.surge && slices.Contains(o.isolated, v.scope.Tenant) || !g.review(now, v, o.usage[v.scope], total)
	})
	g.observed = slices.DeleteFunc(g.observed, func(v *verdict) bool { return now-v.since > releaseAfter })

	var culprits []flowRate
	switch {
	case g.short() && total >= leastCulprit:
		culprits, g.usual.pending = findCulprits(o, &g.usual), nil
	case !g.short() && len(g.verdicts) == 0:
		g.usual.note(o.samples, o.elapsed)
	}
	for _, c := range culprits {
		total -= c.rate
	}
	g.suspect(culprits, total)
	g.convict(now, o.isolated)
}

// review adjusts a throttle's rate, and reports whether it stays.
func (g *governor) review(now time.Duration, v *verdict, used throttleUsage, others float64) bool {
	v.mostOthers = max(v.mostOthers, v.others, g.others)
	if !used.heldBack || !v.slowsBystanders(now, used.rate, others) {
		v.inStep = 0
	} else if v.inStep++; v.inStep == inStepTicks {
		g.spare(now, v.scope)
		return false
	}
	if g.others >= leastBystanders && used.heldBack {
		v.neededAt = now
	}
	if now-v.since > firstCutTime {
		v.rate = g.nextRate(v, used)
	}
	return now-v.neededAt < releaseAfter
}

// slowsBystanders reports whether their work has fallen as the flow's has. It takes a while
// until all callers are stuck behind one node's throttle, so at first any clear fall counts
// for a whole tenant, which is then left to be isolated. Later the partitions that move on
// its account hide the proportion, so any deep fall counts.
func (v *verdict) slowsBystanders(now time.Duration, rate, others float64) bool {
	own, theirs := rate/v.peak, others/v.others
	switch {
	case v.scope.wholeTenant() && now-v.since <= trialTime:
		return theirs < 0.8
	case v.scope.wholeTenant() && others < 0.6*v.mostOthers:
		return true
	}
	return own <= 0.9 && theirs >= own/3 && theirs <= min(2*own, (1+own)/2)
}

// nextRate never rises in a leap, so that a lull does not let the flood back in.
func (g *governor) nextRate(v *verdict, used throttleUsage) float64 {
	sacrifice := greatestSacrifice * g.others
	if v.scope.Caller != "" {
		sacrifice = callersSacrifice * g.others
	}
	switch floor := max(leastRate, min(v.peak, g.others/4), v.peak-sacrifice); {
	case v.rate < floor && used.heldBack:
		return min(floor, v.rate*amends)
	case g.short():
		return max(min(v.rate*cut, used.rate), min(floor, v.rate))
	case used.heldBack:
		return v.rate * raise
	}
	return v.rate
}

func (g *governor) spare(now time.Duration, scope Scope) {
	if g.reprieves == nil || len(g.reprieves) > 8*maxThrottles {
		g.reprieves = map[Scope]reprieve{}
	}
	maps.DeleteFunc(g.reprieves, func(_ Scope, r reprieve) bool { return now > r.until+longestReprieve })
	length := min(max(2*g.reprieves[scope].length, firstReprieve), longestReprieve)
	g.reprieves[scope] = reprieve{now + length, length}
}

// suspect counts a tick against the culprits, and one in favour of all others.
func (g *governor) suspect(culprits []flowRate, others float64) {
	if g.suspects == nil {
		g.suspects = map[Scope]*suspect{}
	}
	for _, c := range culprits {
		s := g.suspects[c.scope]
		if s == nil {
			s = &suspect{rate: c.rate, others: others}
			g.suspects[c.scope.detached()] = s
		}
		s.ticks = min(s.ticks, suspectTicks) + 2
		s.rate, s.others = s.rate+(c.rate-s.rate)/3, s.others+(others-s.others)/3
	}
	maps.DeleteFunc(g.suspects, func(_ Scope, s *suspect) bool {
		s.ticks--
		return s.ticks <= 0
	})
}

func (g *governor) convict(now time.Duration, isolated []keyspace.Tenant) {
	// Once the culprit is held, the largest bystander stands out from the rest.
	least := float64(leastCulprit)
	for _, v := range g.verdicts {
		least = max(least, v.peak/2)
	}
	for scope, s := range g.suspects {
		if s.ticks < suspectTicks || s.rate < least || s.others < leastBystanders || now < g.reprieves[scope].until || len(g.verdicts) == maxThrottles {
			continue
		}
		g.verdicts = append(g.verdicts, &verdict{
			scope: scope, rate: s.rate * firstCut, since: now, peak: s.rate, others: s.others, cpuWait: g.cpuWait, neededAt: now,
			surge: scope.wholeTenant() && !slices.Contains(isolated, scope.Tenant),
		})
		g.others = s.others
		delete(g.suspects, scope)
	}
}

// observe is step for a node that throttles nothing. Its verdicts are only noted.
func (g *governor) observe(now time.Duration, o observation) {
	g.verdicts = nil
	g.step(now, o)
	for _, v := range g.verdicts {
		if g.observed = slices.DeleteFunc(g.observed, func(old *verdict) bool { return old.scope == v.scope }); len(g.observed) < maxThrottles {
			g.observed = append(g.observed, v)
		}
	}
	g.verdicts = nil
}
