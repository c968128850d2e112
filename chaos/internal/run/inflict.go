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
	plan.KillLeader:        aimedAt((*strike).leader, (*strike).killOne),
	plan.KillFollower:      aimedAt((*strike).follower, (*strike).killOne),
	plan.KillController:    aimedAt((*strike).controller, (*strike).killOne),
	plan.KillMajority:      (*strike).killMajority,
	plan.KillAll:           (*strike).killAll,
	plan.Terminate:         aimedAt((*strike).anyRole, (*strike).terminate),
	plan.Pause:             aimedAt((*strike).mostlyLeader, (*strike).pause),
	plan.ClockJump:         aimedAt((*strike).anyRole, (*strike).jumpClock),
	plan.ClockJumpMajority: (*strike).jumpMostClocks,
	plan.DiskError:         aimedAt((*strike).anyRole, (*strike).failDisk),
	plan.Partition:         aimedAt((*strike).anyRole, (*strike).partition),
	plan.PartitionOneWay:   aimedAt((*strike).anyRole, (*strike).partitionOneWay),
	plan.PartitionPartial:  aimedAt((*strike).anyRole, (*strike).partitionPartial),
	plan.Delay:             aimedAt((*strike).anyRole, (*strike).delay),
	plan.Reset:             (*strike).reset,
	plan.DropReplies:       (*strike).dropReplies,
	plan.CutClient:         (*strike).cutClient,
	plan.CrashPoint:        (*strike).crashAtPoint,
	plan.KillMoveSource:    (*strike).killInMove,
	plan.KillMoveTarget:    (*strike).killInMove,
	plan.Join:              (*strike).join,
	plan.Drain:             aimedAt((*strike).anyRole, (*strike).drain),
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

// processes is for the faults that need real processes. Only runs on those plan such faults.
func (s *strike) processes() Processes { return s.Machines.(Processes) }
