package reason

import (
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// HotCounter is why a counter is salted. Arriving is the writes that reach its leader after Adds have
// been summed. If that is within Floor, the counter is salted because of the leader's CPU wait.
type HotCounter struct {
	Key             keyspace.Address
	Traffic         hotspot.Traffic
	Arriving, Floor Rate
	Leader          keyspace.NodeID
	CPUWaitMillis   float64
	Busy            BusyNode
	Stripes         int
}

func (r HotCounter) template() string {
	excess := "and salt-floor is {Floor}"
	if r.Arriving <= r.Floor {
		excess = "where work waits {CPUWaitMillis} ms for a CPU"
	}
	return "Counter {Key} takes {Traffic}. Even summed on their way, {Arriving} a second reach node {Leader}, " + excess +
		". {Busy} Spreading it over {Stripes} stripes on different nodes, which reads add up."
}

// Unsalted is why a counter's stripes are folded back into it.
type Unsalted struct {
	Key     keyspace.Address
	Stripes int
	// Setting is nil if the counter has cooled, as the other fields show.
	Setting Reason
	For     time.Duration
	Traffic hotspot.Traffic
}

func (r Unsalted) template() string {
	const done = "The {Stripes} stripes of counter {Key} are folded back into it, because "
	if r.Setting != nil {
		return done + "{Setting}."
	}
	return done + "it has not needed them for {For}, and now takes {Traffic}."
}

// These clauses say why a hot counter is not salted.
const (
	JustUnsalted  Fixed = "it has only just been unsalted"
	NotOnlyAdds   Fixed = "it takes writes other than Add, and each would unsalt it"
	TooSoonToSalt Fixed = "it is too soon to tell whether that is needed"
	LeaderNotBusy Fixed = "it has no leader that is busier than the other nodes"
)

// TooFewNodesToSalt is a clause on a counter whose every stripe would be on every node.
type TooFewNodesToSalt struct{ Replicas int }

func (TooFewNodesToSalt) template() string {
	return "with no more than {Replicas} nodes, each would still have to apply every Add"
}

// OperatorUnsalted is a clause on a counter that an operator has unsalted.
type OperatorUnsalted struct{ Left time.Duration }

func (OperatorUnsalted) template() string {
	return "an operator unsalted it, which stands for another {Left}"
}

// ReadTooOften is a clause on a counter whose reads would cost more than its stripes save.
type ReadTooOften struct{ Stripes int }

func (ReadTooOften) template() string {
	return "it is read too often, and each read would have to ask {Stripes} stripes"
}

// BelowSaltFloor is a clause on a counter for which summing Adds is enough.
type BelowSaltFloor struct{ Arriving, Floor Rate }

func (BelowSaltFloor) template() string {
	return "once summed, only {Arriving} writes a second reach it, salt-floor is {Floor}, and its leader is no shorter of CPU than the other nodes"
}

// SaltBackoff is a clause on a counter whose last salting did not last.
type SaltBackoff struct{ Left time.Duration }

func (SaltBackoff) template() string {
	return "the last attempt was refused or undone, as its events show, and the next is in {Left}"
}
