package workload

import (
	"fmt"
	"strconv"
)

const (
	crowdTenants     = 50
	bigTenantPercent = 80
	crowdReadPercent = 50
	// botNumber is the number with which the bot's client is dialled.
	botNumber = -1
)

// crowd is traffic from two parties. The offender causes the incident, and the bystanders are measured
// separately. The two never share a client.
type crowd struct {
	offender, bystander action
	// offenderPercent is the offender's share of the calls. At 0 it is a bot: one client
	// with half of the callers, which sends as fast as it can whatever the rate.
	offenderPercent int
}

func (c *crowd) isBot() bool { return c.offenderPercent == 0 }

func tenantNames(count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("bench-tenant-%0*d", len(strconv.Itoa(count-1)), i)
	}
	return names
}

func bigTenant(keys int) traffic {
	const big = crowdTenants * hotKeyPart / 100
	first := firstOfPart(big, crowdTenants, keys)
	count := firstOfPart(big+1, crowdTenants, keys) - first
	return traffic{hotFirst: first, hotCount: count, crowd: &crowd{
		offenderPercent: bigTenantPercent,
		offender:        func(c *caller) error { return c.readOrWrite(c.keyIn(first, count), crowdReadPercent) },
		bystander: func(c *caller) error {
			return c.readOrWrite(c.keyIn(first+count, keys-count)%keys, crowdReadPercent)
		},
	}}
}

// bot shares its tenant with the bystanders, so that only its key or its name sets it apart.
func bot(keys int) traffic {
	hot := percentile(keys, hotKeyPart)
	return traffic{hotFirst: hot, hotCount: 1, crowd: &crowd{
		offender:  func(c *caller) error { return c.readOrWrite(c.keyIn(hot, 1), crowdReadPercent) },
		bystander: func(c *caller) error { return c.readOrWrite(c.anyKey(), crowdReadPercent) },
	}}
}

// HasBystanders reports whether the workload's reports have any.
func (w *Workload) HasBystanders() bool { return w.crowd != nil }

// divide splits n between the parties, and gives each at least one.
func divide(n, offenderPercent int) (offender, bystanders int) {
	offender = max(1, min(n-1, n*offenderPercent/100))
	return offender, max(1, n-offender)
}

// teams shares out a run's clients, callers and rate. The first team is the bystanders'.
func (c *crowd) teams(clients Clients, o Options) (teams []*team, bystanders Clients) {
	own, _ := divide(len(clients), c.offenderPercent)
	offenders, others := clients[:own], clients[min(own, len(clients)-1):]
	standBy := func(caller *caller) error {
		caller.store, caller.bystander = others.at(caller.number), true
		return c.bystander(caller)
	}
	offend := func(caller *caller) error {
		caller.store, caller.bystander = offenders.at(caller.number), false
		return c.offender(caller)
	}
	if !c.isBot() && o.Rate == 0 && !o.Alone {
		// Each caller sends for both parties. With callers of their own, the faster bystanders would
		// send more than their share.
		either := func(caller *caller) error {
			if caller.chance(c.offenderPercent) {
				return offend(caller)
			}
			return standBy(caller)
		}
		return []*team{{callers: o.Callers, next: either}}, others
	}

	// At a fixed rate each party needs its own callers, or the bystanders' calls would wait for the
	// offender's to finish.
	offender := &team{next: offend, rate: o.Rate * float64(c.offenderPercent) / 100}
	bystander := &team{next: standBy, rate: o.Rate - offender.rate}
	offender.callers, bystander.callers = divide(o.Callers, c.offenderPercent)
	if c.isBot() {
		offender.callers, bystander.callers = divide(o.Callers, 50)
	}
	if teams = []*team{bystander}; !o.Alone {
		teams = append(teams, offender)
	}
	return teams, others
}
