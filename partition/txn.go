package partition

import (
	"context"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// Deciders is how replicas reach the partitions that decide the attempts whose intents they hold.
type Deciders interface {
	// Committed reports whether an attempt has a decision to commit.
	Committed(context.Context, *peerpb.Attempt) (bool, error)
	// Abort has an attempt aborted unless it is decided already, and then has some of its intents
	// resolved. It does not block, and may fail silently. quiet says that the coordinator seems to have gone.
	Abort(attempt *peerpb.Attempt, intents []keyspace.Address, quiet bool)
}

// SetDeciders must be called before any operation is submitted.
func (h *Host) SetDeciders(deciders Deciders) { h.deciders.Store(&deciders) }

// Hold is an attempt, and the keys that it holds in the partitions that this node leads.
type Hold struct {
	Attempt *peerpb.Attempt
	Intents []keyspace.Address
}

// ageOf returns how long ago an attempt began. One that goes by a decider's time, which may be far ahead, is
// no older than its transaction.
func ageOf(attempt *peerpb.Attempt, now time.Time) time.Duration {
	return min(now.Sub(time.Unix(0, attempt.Began)).Abs(), now.Sub(time.Unix(0, attempt.Stamp)).Abs())
}

// Abandoned returns what the partitions that this node leads still have of attempts that began at least
// age ago. It leaves out the markers that are still needed.
func (h *Host) Abandoned(age time.Duration) (holds []Hold, decisions []*peerpb.Decision) {
	now := h.config.Clock.Read()
	old := func(a *peerpb.Attempt) bool {
		return a.ClockEpoch < uint32(now.Epoch) || ageOf(a, now.Time) >= age
	}
	places := map[operation.AttemptID]int{}
	for _, r := range h.registry.all() {
		if !r.txns.Intents.Any() && !r.txns.Decisions.Any() || !r.Leading() {
			continue
		}
		for address, intent := range r.txns.Intents.All {
			if !old(intent.Attempt) {
				continue
			}
			id := operation.AttemptID(intent.Attempt.Id)
			if _, seen := places[id]; !seen {
				places[id], holds = len(holds), append(holds, Hold{Attempt: intent.Attempt})
			}
			holds[places[id]].Intents = append(holds[places[id]].Intents, address)
		}
		// The entry that forgets a marker brings the partition's time up to now.
		soon := *r.state.Load()
		soon.Time, soon.ClockEpoch = h.config.now(), now.Epoch
		for _, d := range r.txns.Decisions.All {
			if old(d.Attempt) && (d.Outcome != peerpb.Decision_OUTCOME_ABORTED || soon.Outlived(d.Attempt)) {
				decisions = append(decisions, d)
			}
		}
	}
	return holds, decisions
}
