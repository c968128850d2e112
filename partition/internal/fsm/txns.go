package fsm

import (
	"cmp"
	"hash/maphash"
	"slices"
	"sync/atomic"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/storage"
)

// Txns is what a replica holds of the transactions that are under way. Any goroutine may read it.
// docs/internals/transactions.md explains the protocol.
type Txns struct {
	Intents     table[keyspace.Address, *peerpb.Intent]
	Decisions   table[DecisionKey, *peerpb.Decision]
	Unversioned Unversioned
}

// DecisionKey is where an attempt's decision is kept.
type DecisionKey struct {
	Decider keyspace.Address
	Attempt operation.AttemptID
}

// DecisionKeyOf returns the key of an attempt's decision.
func DecisionKeyOf(a *peerpb.Attempt) DecisionKey {
	return DecisionKey{keyspace.Address(a.GetDecider()), operation.AttemptID(a.GetId())}
}

// HeldKey is an address and the intent on it.
type HeldKey struct {
	Address keyspace.Address
	Intent  *peerpb.Intent
}

// HeldWithin returns the published intents of a range, in order.
func (t *Txns) HeldWithin(r keyspace.Range) (held []HeldKey) {
	for address, intent := range t.Intents.All {
		if r.Contains(address) {
			held = append(held, HeldKey{address, intent})
		}
	}
	slices.SortFunc(held, func(a, b HeldKey) int { return cmp.Compare(a.Address, b.Address) })
	return held
}

// IntentsChanged reports whether the next commit lays or ends an intent. If so, no read may see the
// records from after that commit together with the intents from before it. Only the machine's
// goroutine may call it.
func (t *Txns) IntentsChanged() bool { return len(t.Intents.pending) > 0 }

func (t *Txns) load(view *storage.View, within keyspace.Range) {
	for address, intent := range view.Intents(within) {
		t.Intents.set(address, intent)
	}
	for decision := range view.Decisions(within) {
		t.Decisions.set(DecisionKeyOf(decision.Attempt), decision)
	}
	t.publish()
}

func (t *Txns) publish() {
	t.Intents.publish()
	t.Decisions.publish()
}

// giveUp drops a split's child from memory. Its rows stay on disk, from where the child loads them.
// All earlier entries must have been committed.
func (t *Txns) giveUp(child keyspace.Range) {
	for address := range t.Intents.All {
		if child.Contains(address) {
			t.Intents.set(address, nil)
		}
	}
	for key := range t.Decisions.All {
		if child.Contains(key.Decider) {
			t.Decisions.set(key, nil)
		}
	}
}

func (t *Txns) absorb(right *Txns) {
	for address, intent := range right.Intents.All {
		t.Intents.set(address, intent)
	}
	for key, decision := range right.Decisions.All {
		t.Decisions.set(key, decision)
	}
}

// Unversioned tells a transaction that only reads whether a key may have been removed, or its expiry
// changed, between two readings. Neither leaves a new version behind. Keys share slots, so it may say
// so wrongly. It is not replicated state, and nothing in apply depends on it.
type Unversioned struct {
	// since is the index at which the replica started. Nothing is known of earlier entries.
	since keyspace.Index
	slots [64]atomic.Uint64
}

var slotSeed = maphash.MakeSeed()

func (u *Unversioned) slot(address keyspace.Address) *atomic.Uint64 {
	return &u.slots[maphash.String(slotSeed, string(address))%uint64(len(u.slots))]
}

// note must come before the commit of the entry at index.
func (u *Unversioned) note(address keyspace.Address, index keyspace.Index) {
	u.slot(address).Store(uint64(index))
}

// After reports whether an entry after index may have made such a change to a key.
func (u *Unversioned) After(index keyspace.Index, address keyspace.Address) bool {
	return u.since > index || keyspace.Index(u.slot(address).Load()) > index
}
