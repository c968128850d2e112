package admission

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

const (
	// A flow stands out by size if it is this many times the next, or by growth if that is this
	// many times everyone else's.
	standsOutBySize   = 2
	standsOutByGrowth = 3
	// mostCulprits can stand out together.
	mostCulprits = 3

	// What is usual for a tenant is learnt over this time, and known after that.
	usualTime, knownAfter = time.Minute, 2 * time.Second
	pendingTicks          = 6
	// maxUsual bounds the tenants of which it is known.
	maxUsual = 64
)

// sample is one operation out of many. Its strings last only as long as the tick.
type sample struct {
	tenant keyspace.Tenant
	caller string
	key    []byte
	// rate is the work a second that the sample stands for.
	rate float64
}

type flowRate struct {
	scope Scope
	rate  float64
}

// tally adds samples up by some scope, the largest first.
func tally(samples []sample, by func(sample) Scope) (flows []flowRate, total float64) {
	rates := map[Scope]float64{}
	for _, s := range samples {
		rates[by(s)] += s.rate
		total += s.rate
	}
	for scope, rate := range rates {
		flows = append(flows, flowRate{scope, rate})
	}
	slices.SortFunc(flows, func(a, b flowRate) int {
		return cmp.Or(cmp.Compare(b.rate, a.rate), cmp.Compare(a.scope.Tenant, b.scope.Tenant), cmp.Compare(a.scope.Caller+a.scope.Key, b.scope.Caller+b.scope.Key))
	})
	return flows, total
}

func byTenant(s sample) Scope { return Scope{Tenant: s.tenant} }
func byCaller(s sample) Scope { return Scope{Tenant: s.tenant, Caller: s.caller} }
func byKey(s sample) Scope    { return Scope{Tenant: s.tenant, Key: string(s.key)} }

// usual is the work a second that a node does while it has CPU to spare.
type usual struct {
	tenants map[keyspace.Tenant]float64 // the larger ones
	total   float64
	learnt  time.Duration
	// pending is the last few ticks. A surge takes a while to make a node short of CPU, and
	// must not have become usual by then.
	pending []tickRates
}

type tickRates struct {
	elapsed time.Duration
	tenants []flowRate
	total   float64
}

// note takes a tick in which the node had CPU to spare.
func (u *usual) note(samples []sample, elapsed time.Duration) {
	flows, total := tally(samples, byTenant)
	flows = slices.Clone(flows[:min(len(flows), maxUsual/4)])
	for i := range flows {
		flows[i].scope = flows[i].scope.detached()
	}
	if u.pending = append(u.pending, tickRates{elapsed, flows, total}); len(u.pending) > pendingTicks {
		u.learn(u.pending[0])
		u.pending = slices.Delete(u.pending, 0, 1)
	}
}

func (u *usual) learn(tick tickRates) {
	if tick.total == 0 && u.learnt == 0 {
		return
	}
	if u.tenants == nil {
		u.tenants = map[keyspace.Tenant]float64{}
	}
	u.learnt = min(u.learnt+tick.elapsed, usualTime)
	weight := min(1, tick.elapsed.Seconds()/u.learnt.Seconds())
	u.total += weight * (tick.total - u.total)
	for tenant := range u.tenants {
		u.tenants[tenant] *= 1 - weight
	}
	for _, f := range tick.tenants {
		u.tenants[f.scope.Tenant] += weight * f.rate
	}
	if len(u.tenants) > maxUsual {
		least := slices.Sorted(maps.Values(u.tenants))[len(u.tenants)-maxUsual*3/4]
		maps.DeleteFunc(u.tenants, func(_ keyspace.Tenant, rate float64) bool { return rate <= least })
	}
}

// findCulprits returns the flows that stand out from the rest. A key is blamed only within a tenant
// that is: a hot key that all callers share has better remedies. So has a whole tenant that
// is merely large, or is isolated, until work queues: holding it back would hide the load that is
// to be placed, and punish it for where the planner has put it.
func findCulprits(o observation, u *usual) []flowRate {
	samples := o.samples
	tenants, total := tally(samples, byTenant)
	culprits := u.grown(tenants, total)
	surged := len(culprits) > 0
	if !surged {
		culprits = largest(tenants, total)
	}
	if len(culprits) == 0 {
		return largest(tally(samples, byCaller))
	}
	var narrowed []flowRate
	for _, tenant := range culprits {
		own := slices.DeleteFunc(slices.Clone(samples), func(s sample) bool { return s.tenant != tenant.scope.Tenant })
		if callers := largest(tally(own, byCaller)); len(callers) > 0 {
			narrowed = append(narrowed, callers...)
		} else if keys, _ := tally(own, byKey); 2*keys[0].rate > tenant.rate {
			narrowed = append(narrowed, keys[0])
		} else if o.queued || surged && !slices.Contains(o.isolated, tenant.scope.Tenant) {
			narrowed = append(narrowed, tenant)
		}
	}
	return narrowed
}

// largest returns the few flows that have half the work between them, and dwarf the next.
func largest(flows []flowRate, total float64) []flowRate {
	sum := 0.0
	for n := 1; n < len(flows) && n <= mostCulprits; n++ {
		if sum += flows[n-1].rate; 2*sum >= total && flows[n-1].rate >= standsOutBySize*flows[n].rate {
			return flows[:n]
		}
	}
	return nil
}

// grown returns the large tenants that have outgrown the others.
func (u *usual) grown(tenants []flowRate, total float64) (culprits []flowRate) {
	if u.learnt < knownAfter || u.total == 0 || len(tenants) < 2 {
		return nil
	}
	least := u.total / 100 // so that nothing grows infinitely
	for _, t := range tenants {
		before := u.tenants[t.scope.Tenant]
		own, others := t.rate/max(before, least), (total-t.rate)/max(u.total-before, least)
		if 4*t.rate >= total && own >= standsOutByGrowth*max(others, 1) {
			culprits = append(culprits, t)
		}
	}
	return culprits
}
