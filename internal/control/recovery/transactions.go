package recovery

import (
	"cmp"
	"maps"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const maxListedTransactions, maxListedAddresses = 1000, 10

// attempt is what survives of one attempt at a transaction.
type attempt struct {
	decider            keyspace.Address
	decided, committed bool
	// held has the addresses of its intents, and named those that its decision lists.
	held, named []keyspace.Address
}

// inDoubt reports whether the attempt may end up applied in part. Once the partitions run again, their
// leaders end every attempt as they do an abandoned one: by its decision, or else by aborting it.
func (a *attempt) inDoubt(mayLackWrites func(keyspace.Address) bool) bool {
	if a.decided {
		// An intent that is not there has either been resolved or been lost. It may even have been rolled
		// back, if the decision is from the end of a log that the lost majority had replaced.
		return a.committed && slices.ContainsFunc(a.named, func(at keyspace.Address) bool {
			return (mayLackWrites(at) || mayLackWrites(a.decider)) && !slices.Contains(a.held, at)
		})
	}
	// The decision may be lost, or may have been dropped after a resolution that is lost.
	return mayLackWrites(a.decider) || slices.ContainsFunc(a.held, mayLackWrites)
}

// attempts gathers the intents and decisions that the new incarnation begins with.
func (l *layout) attempts() []*attempt {
	attempts := map[operation.AttemptID]*attempt{}
	of := func(id uint64, decider []byte) *attempt {
		if attempts[operation.AttemptID(id)] == nil {
			attempts[operation.AttemptID(id)] = &attempt{decider: keyspace.Address(decider)}
		}
		return attempts[operation.AttemptID(id)]
	}
	for _, r := range l.replicas {
		for _, intent := range r.said.GetIntents() {
			if address := keyspace.Address(intent.GetAddress()); l.sourceAt(address) == r {
				a := of(intent.GetAttempt(), intent.GetDecider())
				a.held = append(a.held, address)
			}
		}
		for _, decision := range r.said.GetDecisions() {
			if l.sourceAt(keyspace.Address(decision.GetDecider())) == r {
				a := of(decision.GetAttempt(), decision.GetDecider())
				a.decided, a.committed, a.named = true, decision.GetCommitted(), slicex.Texts[keyspace.Address](decision.GetIntents())
			}
		}
	}
	all := slicex.Map(slices.Sorted(maps.Keys(attempts)), func(id operation.AttemptID) *attempt { return attempts[id] })
	slices.SortStableFunc(all, func(a, b *attempt) int { return cmp.Compare(a.decider, b.decider) })
	return all
}

// transactionsInDoubt also reports whether there may be more than it returns.
func (l *layout) transactionsInDoubt() (listed []*pb.TransactionInDoubt, unlisted bool) {
	roomBytes := operation.MaxMessageBytes
	for _, a := range l.attempts() {
		if !a.inDoubt(func(at keyspace.Address) bool { return l.lossAt(at) != pb.RebuiltPartition_LOSS_NONE }) {
			continue
		}
		if len(listed) == maxListedTransactions || roomBytes <= 0 {
			return listed, true
		}
		addresses := append([]keyspace.Address{a.decider}, slices.Compact(slices.Sorted(slices.Values(slices.Concat(a.held, a.named))))...)
		addresses = addresses[:min(len(addresses), maxListedAddresses)]
		roomBytes -= slicex.Sum(addresses, func(at keyspace.Address) int { return len(at) })
		listed = append(listed, &pb.TransactionInDoubt{Addresses: slicex.Texts[[]byte](addresses), Committed: a.committed})
	}
	return listed, slices.ContainsFunc(l.replicas, func(r *replica) bool { return r.said.GetMoreTransactions() })
}
