package reason

import (
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// HotKey is why a key's reads are spread or, if Writes is set, why its writes are funnelled.
type HotKey struct {
	Key     keyspace.Address
	Traffic hotspot.Traffic
	Share   Share
	Hot     hotspot.Heat
	Leader  keyspace.NodeID
	Writes  bool
	// Reflex is the node that has begun the remedy by itself, or 0.
	Reflex keyspace.NodeID
	// Advice may be nil.
	Advice Reason
}

func (r HotKey) template() string {
	const seen = "Key {Key} takes {Traffic}, {Share} of all operations, and anything above {Hot} a second is hot. No split can divide one key, so "
	var begun string
	if r.Reflex != 0 {
		begun = " Node {Reflex} began this by itself, as soon as it saw the heat."
	}
	if r.Writes {
		return seen + "the other nodes will gather its writes, and node {Leader} will apply them in order, many at a time." + begun + " {Advice}"
	}
	return seen + "every node will answer its reads, and not node {Leader} alone." + begun
}

// Conflicts is advice on a key whose heat is conditional writes that fail, which no remedy cures.
type Conflicts struct{ Share Share }

func (Conflicts) template() string {
	return "{Share} of its writes fail their if_version, so most of the heat is callers trying again. " +
		"If the value is a number, Increment with min or max does the same in one call, and never has to be repeated."
}

// Released is why reads are no longer spread or, if Writes is set, why writes are no longer funnelled.
// It is about Key or, if End is set, about the range from Key to End.
type Released struct {
	Key, End keyspace.Address
	Writes   bool
	// Setting is nil if the load has cooled, as the other fields show.
	Setting    Reason
	Below, Now hotspot.Heat
	For        time.Duration
}

func (r Released) template() string {
	what, route := "Reads of key {Key}", "go back to the leader"
	if r.Writes {
		what, route = "Writes of key {Key}", "go straight to the leader again"
	} else if r.End != "" {
		what = "Reads of the range from {Key} to {End}"
	}
	if r.Setting != nil {
		return what + " " + route + ", because {Setting}."
	}
	return what + " have stayed below {Below} a second for {For}, and are now at {Now}. They " + route + "."
}

// NoNodeToGather is a clause that says why a key's writes are not funnelled.
const NoNodeToGather Fixed = "there is no other node to gather them"

// FunnelLimit is a clause that says that no more keys may be funnelled.
type FunnelLimit struct{ Keys int }

func (FunnelLimit) template() string { return "{Keys} keys are funnelled already, which is the limit" }
