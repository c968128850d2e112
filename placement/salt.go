package placement

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

const (
	// A salt that is refused, or that an exact call ends, is tried again after
	// firstSaltWait, and then after twice as long each time.
	firstSaltWait = 5 * time.Second
	// saltedFloor is the part of what one leader can take below which a salted counter has cooled.
	saltedFloor = 0.25
	// A leader is starved while its work waits this long for a CPU, and twice as long as some other node's.
	starvedWait = time.Millisecond
)

// SaltedKey is a counter that has stripes, or has just had them.
type SaltedKey struct {
	// Address is its home.
	Address    keyspace.Address
	Stripes    int
	State      SaltState
	ByOperator bool
}

// SaltState is how far a salt has got, named as kvctl shows it.
type SaltState string

// A counter rests after a call that needed its exact value has unsalted it.
const (
	Salting   SaltState = "salting"
	Salted    SaltState = "salted"
	Unsalting SaltState = "unsalting"
	Resting   SaltState = "resting"
)

// IsStriped reports whether Adds go to the stripes, or soon will.
func (s *SaltedKey) IsStriped() bool { return s != nil && (s.State == Salting || s.State == Salted) }

type salting struct {
	attempts
	// neededAt is when the stripes were last worth their cost, and zero without any.
	neededAt time.Time
	// unsaltedAt keeps the step from being repeated before reports show its effect.
	unsaltedAt time.Time
	// starvedSince is zero while its leader is not starved.
	starvedSince time.Time
	// tooMuch is the writes a second that reached it when it was last salted.
	tooMuch float64
}

// arriving returns the writes that are left for nodes to execute, once Adds have been summed.
func arriving(t hotspot.Traffic) float64 { return t.Writes - t.Summed }

func (c *pass) watchSalts() {
	for _, p := range c.parts {
		for i := range p.Salts {
			if c.salts == nil {
				c.salts = map[keyspace.Address]*SaltedKey{}
			}
			c.salts[p.Salts[i].Address] = &p.Salts[i]
			c.written(p.Salts[i].Address)
		}
	}
	for address, w := range c.memory.written {
		t := c.Load.Key(address).Recent
		w.starvedSince = c.heldSince(w.starvedSince, c.isLeaderStarved(address))
		capacity := float64(c.policy.SaltFloor)
		if w.tooMuch > 0 {
			capacity = min(capacity, w.tooMuch)
		}
		needed := t.WriteHeat() >= c.Load.Hot/2 && arriving(t) >= saltedFloor*capacity && t.Reads < t.Writes
		if !c.salts[address].IsStriped() {
			w.neededAt = time.Time{}
		} else if needed || w.neededAt.IsZero() || len(c.Load.Nodes) == 0 {
			w.neededAt = c.Now
		}
	}
}

// isLeaderStarved is false where all nodes are short of CPU alike, since stripes would find none either.
func (c *pass) isLeaderStarved(address keyspace.Address) bool {
	p := c.owner(address)
	return p != nil && p.leader != nil && p.leader.CPUWait > starvedWait &&
		slices.ContainsFunc(c.poolAt(address).usable, func(n *node) bool { return 2*n.CPUWait < p.leader.CPUWait })
}

func (c *pass) saltCounters() {
	for _, key := range c.Load.Keys {
		w := c.memory.written[key.Address]
		if key.Diagnosis != hotspot.WriteHotCounter || c.salts[key.Address].IsStriped() {
			continue
		}
		stripes, why := c.chooseStripes(key, w)
		if why != "" {
			continue
		}
		p := c.owner(key.Address)
		step := p.newStep(Salt)
		step.Key, step.Diagnosis, step.Lanes = key.Address, key.Diagnosis, stripes
		excess := "and salt-floor is " + number(float64(c.policy.SaltFloor))
		if arriving(key.Recent) <= float64(c.policy.SaltFloor) {
			excess = fmt.Sprintf("where work waits %.1f ms for a CPU", p.leader.CPUWait.Seconds()*1000)
		}
		reason := fmt.Sprintf("Counter %s takes %s. Even summed on their way, %s a second reach node %d, %s. %s Spreading it over %d stripes on different nodes, which reads add up.",
			brief(key.Address), describe(key.Recent), number(arriving(key.Recent)), p.Leader, excess, c.describeNode(p.leader), stripes)
		if c.startRemedy(step, reason) {
			w.try(c.Now, firstSaltWait)
			w.tooMuch = arriving(key.Recent)
		}
	}
}

// chooseStripes returns over how many stripes to spread a hot counter, or why over none.
func (c *pass) chooseStripes(key hotspot.KeyLoad, w *writtenKey) (int, string) {
	t, p, l := key.Recent, c.owner(key.Address), c.poolAt(key.Address)
	// Twice the nodes that it would fill, so that the stripes fit beside other load.
	stripes := min(max(int(math.Ceil(2*arriving(t)/max(l.reportedMean(), 1))), 2), len(l.usable), keyspace.MaxStripes)
	funnelling := c.policy.mode(FunnelWrites) == On && (!w.funnelledAt.IsZero() || c.whyNotFunnel() == "")
	switch {
	case c.policy.mode(Salt) == Off:
		return 0, c.policy.setting(Salt)
	case len(l.usable) <= replication:
		return 0, fmt.Sprintf("with no more than %d nodes, each would still have to apply every Add", replication)
	case c.since(c.Unsalted[key.Address]) < c.policy.CoolDown:
		return 0, fmt.Sprintf("an operator unsalted it, which stands for another %s", span(c.policy.CoolDown-c.since(c.Unsalted[key.Address])))
	case c.salts[key.Address] != nil:
		return 0, "it has only just been unsalted"
	case t.Writes-t.Adds > max(0.1, t.Writes*1e-6): // rates are rounded
		return 0, "it takes other writes than Add, and each would unsalt it"
	case t.Reads > t.Adds/2 || (t.Reads-t.Absorbed)*float64(stripes) > arriving(t):
		return 0, fmt.Sprintf("it is read too often, and each read would have to ask %d stripes", stripes)
	case c.since(w.hotSince) < SettleTime || funnelling && (w.funnelledAt.IsZero() || c.since(w.funnelledAt) < SettleTime):
		return 0, "it is too soon to tell whether that is needed"
	case arriving(t) <= float64(c.policy.SaltFloor) && (w.starvedSince.IsZero() || c.since(w.starvedSince) < SettleTime):
		return 0, fmt.Sprintf("once summed, only %s writes a second reach it, salt-floor is %s, and its leader is not short of CPU beside the other nodes", number(arriving(t)), number(float64(c.policy.SaltFloor)))
	case p == nil || p.leader == nil || c.excess(p.leader) == 0:
		return 0, "its leader is no busier than the other nodes"
	case w.left(c.Now) > 0:
		return 0, fmt.Sprintf("the last attempt was refused or undone, as its events show, and the next is in %s", span(w.left(c.Now)))
	}
	return stripes, ""
}

func (c *pass) unsaltCooled() {
	for _, p := range c.parts {
		for _, salt := range p.Salts {
			w, t := c.written(salt.Address), c.Load.Key(salt.Address).Recent
			if salt.State != Salted || salt.ByOperator || c.since(w.unsaltedAt) < SettleTime {
				continue
			}
			why := c.policy.setting(Salt)
			if cool := c.since(w.neededAt); c.policy.mode(Salt) == On {
				if cool < c.policy.CoolDown {
					continue
				}
				why = fmt.Sprintf("it has not needed them for %s, and now takes %s", span(cool), describe(t))
			}
			step := c.keyStep(Unsalt, salt.Address)
			step.Diagnosis = hotspot.WriteHotCounter
			if c.startRouting(step, fmt.Sprintf("The %d stripes of counter %s are folded back into it, because %s.", salt.Stripes, brief(salt.Address), why)) {
				w.attempts, w.unsaltedAt = attempts{}, c.Now
			}
		}
	}
}

func (c *pass) explainSalt(key hotspot.KeyLoad, w *writtenKey) string {
	switch salt := c.salts[key.Address]; {
	case salt.IsStriped() && salt.ByOperator:
		return fmt.Sprintf("An operator has spread it over %d stripes (salt). They stay until it is unsalted, or a call needs its exact value.", salt.Stripes)
	case salt.IsStriped() && w.neededAt.Equal(c.Now):
		return fmt.Sprintf("It is spread over %d stripes (salt), until it has been cool for %s.", salt.Stripes, span(c.policy.CoolDown))
	case salt.IsStriped():
		return fmt.Sprintf("It is still spread over %d stripes (salt). It no longer needs them, and is unsalted in %s if it stays so.",
			salt.Stripes, span(max(c.policy.CoolDown-c.since(w.neededAt), 0)))
	case salt != nil && salt.State == Resting:
		return "A call that needed its exact value has unsalted it, which holds salting off for a while."
	case key.Diagnosis != hotspot.WriteHotCounter:
		return ""
	}
	switch _, why := c.chooseStripes(key, w); {
	case why != "":
		return fmt.Sprintf("It is not salted, because %s.", why)
	case c.policy.mode(Salt) == Observe:
		return fmt.Sprintf("It is not salted, because %s.", c.policy.setting(Salt))
	}
	return "It is about to be salted."
}
