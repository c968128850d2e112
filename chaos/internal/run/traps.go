package run

import (
	"context"
	"fmt"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/plan"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// trapTimeout is how long a fault waits for a node to reach a crash point, before it starts over.
const trapTimeout = 4 * time.Second

func (in *injection) crashAtPoint(ctx context.Context) error {
	armed, cause := in.fleet.inService(), func(context.Context) error { return nil }
	limit := trapTimeout
	switch plan.CauseOf(in.Point) {
	case plan.Writes:
		// Every replica would reach this point at once.
		v, err := in.anyRole()
		if err != nil {
			return err
		}
		armed = []int{v.machine}
	case plan.Split:
		cause = in.split
	case plan.Merge:
		cause = func(ctx context.Context) error { return in.merge(ctx, in.random) }
	case plan.Salt:
		cause = func(ctx context.Context) error { return in.saltAndUnsalt(ctx, in.random) }
	case plan.Bucket:
		limit = 2 * trapTimeout // the controller has to notice first
		cause = func(context.Context) error { in.traffic.BeginSequence(); return nil }
	case plan.Move:
		m, err := in.pickMove(ctx, in.random, in.Point == "step/led")
		if err != nil {
			return err
		}
		cause = func(ctx context.Context) error { return in.move(ctx, m) }
	}
	reached, disarm := in.Machines.Trap(in.Point, false, armed...)
	machine, err := in.await(ctx, limit, reached, cause)
	if disarm(); err != nil {
		return err
	}
	in.kill(ctx, fmt.Sprintf("%s at %s", Name(machine), in.Point), machine)
	return nil
}

// killInMove asks for a move, and kills its source or its target while the
// controller waits between two of a move's changes.
func (in *injection) killInMove(ctx context.Context) error {
	m, err := in.pickMove(ctx, in.random, in.Point == "step/led")
	if err != nil {
		return err
	}
	node := m.GetFrom()
	if in.Name == plan.KillMoveTarget {
		node = m.GetTo()
	}
	v, err := in.victim(in.watcher.view(), keyspace.NodeID(node), fmt.Sprintf("in the move of partition %d", m.GetPartition()))
	if err != nil {
		return err
	}
	reached, disarm := in.Machines.Trap(in.Point, true, in.fleet.inService()...)
	if _, err := in.await(ctx, trapTimeout, reached, func(ctx context.Context) error { return in.move(ctx, m) }); err != nil {
		disarm()
		return err
	}
	defer in.fleet.kill(v.machine)()
	disarm()
	in.fired("%s, at %s", v, in.Point)
	syncx.Sleep(ctx, in.For)
	return nil
}

// await runs cause, which should lead a node to the armed crash point, and returns the machine that
// reaches it.
func (in *injection) await(ctx context.Context, limit time.Duration, reached <-chan int, cause func(context.Context) error) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var causeErr error
	stop := syncx.Background(ctx, func(ctx context.Context) {
		// The cause may have failed because the node has just crashed at the point, so wait a
		// little for that report.
		if causeErr = cause(ctx); causeErr != nil {
			syncx.Sleep(ctx, 200*time.Millisecond)
			cancel()
		}
	})
	defer stop()
	select {
	case machine := <-reached:
		in.entry.Start = in.now()
		return machine, nil
	case <-ctx.Done():
	}
	if stop(); causeErr != nil {
		return 0, fmt.Errorf("no node reached %s: %w", in.Point, causeErr)
	}
	return 0, fmt.Errorf("no node reached %s", in.Point)
}
