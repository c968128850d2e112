package run

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/chaos/internal/plan"
)

// strike is one planned fault being carried out.
type strike struct {
	*runner
	plan.Fault
	random *rand.Rand
	entry  history.Fault
}

// Each of these returns once its fault is over. It calls fired when the fault has
// hit something; if it returns an error before that, it is tried again.
var faults = map[plan.Name]func(*strike, context.Context) error{
	plan.KillLeader:        (*strike).killLeader,
	plan.KillFollower:      (*strike).killFollower,
	plan.KillController:    (*strike).killController,
	plan.KillMajority:      (*strike).killMajority,
	plan.KillAll:           (*strike).killAll,
	plan.Terminate:         (*strike).terminate,
	plan.Pause:             (*strike).pause,
	plan.ClockJump:         (*strike).jumpClock,
	plan.ClockJumpMajority: (*strike).jumpMostClocks,
	plan.DiskError:         (*strike).failDisk,
	plan.Partition:         (*strike).partition,
	plan.PartitionOneWay:   (*strike).partitionOneWay,
	plan.PartitionPartial:  (*strike).partitionPartial,
	plan.Delay:             (*strike).delay,
	plan.Reset:             (*strike).reset,
	plan.DropReplies:       (*strike).dropReplies,
	plan.CutClient:         (*strike).cutClient,
	plan.CrashPoint:        (*strike).crashAtPoint,
	plan.KillMoveSource:    (*strike).killInMove,
	plan.KillMoveTarget:    (*strike).killInMove,
	plan.Join:              (*strike).join,
	plan.Drain:             (*strike).drain,
	plan.Wipe:              (*strike).wipe,
	plan.Rollback:          (*strike).rollBack,
}

func (r *runner) inflict(ctx context.Context, fault plan.Fault) {
	s := &strike{runner: r, Fault: fault, random: rand.New(rand.NewPCG(fault.Seed, 0))}
	s.entry = history.Fault{Name: string(fault.Name), Planned: fault.At}
	err := persist(ctx, func() error {
		s.entry.Start = r.now()
		err := faults[fault.Name](s, ctx)
		if err != nil && s.entry.Fired {
			s.entry.Detail += "; then: " + err.Error()
			return nil
		}
		return err
	})
	if err != nil {
		s.entry.Detail = err.Error()
	}
	s.entry.End = r.now()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.record.Faults = append(r.record.Faults, s.entry)
}

func (s *strike) fired(format string, args ...any) {
	s.entry.Fired, s.entry.Detail = true, fmt.Sprintf(format, args...)
	s.say("%s: %s", s.Name, s.entry.Detail)
}
