package version

import "sync/atomic"

// Protocol numbers everything that nodes must agree on: their messages, what they store, and what
// applying a log entry does. A change that an older node would get wrong makes a new protocol.
type Protocol uint32

// The protocols so far, each named after what it brought.
const (
	// First is assumed wherever a message or a record names no protocol.
	First Protocol = 1
	// RenewedRequests lets a repeat renew its request_id, makes the writer that floods a
	// deduplication table pay for it, and lets an operator reset the cluster's time.
	RenewedRequests Protocol = 2
	// EventRecords stores the reason of an event with its keys apart from its wording.
	EventRecords Protocol = 2
	// CheapSteps splits a partition many ways in one entry, which names each piece's first leader. It
	// also lets a follower send a snapshot for its leader, and reports leave out unchanged routes.
	CheapSteps Protocol = 2
	// Transactions adds their steps to the log, and their intents and decisions to the disk.
	Transactions Protocol = 2
	// Redis adds numbered tenants, increments that read numbers as Redis does, and work between nodes.
	Redis Protocol = 2
	// Watch lets nodes read each other's feeds of changes, and has snapshots carry them.
	Watch Protocol = 2
	// Recovery adds incarnations, which fence off the nodes that a recovery has given up.
	Recovery Protocol = 2
	// FiveReplicas adds the setting replicas.
	FiveReplicas Protocol = 2
	// TokenLifetimes lets tokens expire and be rotated, and has events name who asked for a change.
	TokenLifetimes Protocol = 2
	// ProtectedTenants adds the protection of a tenant from calls that erase it.
	ProtectedTenants Protocol = 2
	// PutExpiry lets a put keep the key's expiry.
	PutExpiry Protocol = 2
	// LongHistory stores the heat map's history, and keeps more events. An older controller would delete neither.
	LongHistory Protocol = 2
)

// Stored returns the protocol that a field of a message names. The first one is left out
// of all messages, because builds that speak only that one have no such fields.
func Stored(field uint32) Protocol { return max(Protocol(field), First) }

// Field is the reverse of Stored.
func (p Protocol) Field() uint32 {
	if p == First {
		return 0
	}
	return uint32(p)
}

// Active is the cluster's active version, as far as one node knows: the protocol that all members
// use. It never falls. It is safe for concurrent use.
type Active struct {
	build    Build
	protocol atomic.Uint32
}

// NewActive returns the active version of a node that runs a build. It begins at First.
func NewActive(build Build) *Active { return &Active{build: build} }

// Protocol returns the active version.
func (a *Active) Protocol() Protocol { return Stored(a.protocol.Load()) }

// Raise makes a protocol the active one, unless a later one is. One goroutine calls it at a time.
func (a *Active) Raise(p Protocol) { a.protocol.Store(uint32(max(p, a.Protocol()))) }

// Build returns the node's build, with all the protocols that it could speak.
func (a *Active) Build() Build { return a.build }

// Spoken returns the build without the protocols that the cluster has left behind. Nodes
// introduce themselves with this, so an older build has nothing in common with them.
func (a *Active) Spoken() Build { return a.build.Since(a.Protocol()) }
