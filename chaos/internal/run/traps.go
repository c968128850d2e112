package run

import (
	"context"
	"fmt"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/plan"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// trapLimit is how long a trap waits before its cause is tried anew.
const trapLimit = 4 * time.Second

func (s *strike) crashAtPoint(ctx context.Context) error {
	armed, cause := s.fleet.inService(), func(context.Context) error { return nil }
	limit := trapLimit
	switch plan.CauseOf(s.Point) {
	case plan.Writes:
		// Every replica would reach this point at once.
		v, err := s.anyRole()
		if err != nil {
			return err
		}
		armed = []int{v.machine}
	case plan.Split:
		cause = s.split
	case plan.Merge:
		cause = func(ctx context.Context) error { return s.merge(ctx, s.random) }
	case plan.Salt:
		cause = func(ctx context.Context) error { return s.saltAndUnsalt(ctx, s.random) }
	case plan.Bucket:
		limit = 2 * trapLimit // the controller has to notice first
		cause = func(context.Context) error { s.traffic.BeginSequence(); return nil }
	case plan.Move:
		m, err := s.pickMove(ctx, s.random, s.Point == "step/led")
		if err != nil {
			return err
		}
		cause = func(ctx context.Context) error { return s.move(ctx, m) }
	}
	sprung, disarm := s.Machines.Trap(s.Point, false, armed...)
	machine, err := s.await(ctx, limit, sprung, cause)
	if disarm(); err != nil {
		return err
	}
	s.kill(ctx, fmt.Sprintf("%s at %s", Name(machine), s.Point), machine)
	return nil
}

// killInMove asks for a move, and kills its source or its target while the
// controller waits between two of a move's changes.
func (s *strike) killInMove(ctx context.Context) error {
	m, err := s.pickMove(ctx, s.random, s.Point == "step/led")
	if err != nil {
		return err
	}
	node := m.GetFrom()
	if s.Name == plan.KillMoveTarget {
		node = m.GetTo()
	}
	v, err := s.victim(s.watcher.view(), keyspace.NodeID(node), fmt.Sprintf("in the move of partition %d", m.GetPartition()))
	if err != nil {
		return err
	}
	sprung, disarm := s.Machines.Trap(s.Point, true, s.fleet.inService()...)
	if _, err := s.await(ctx, trapLimit, sprung, func(ctx context.Context) error { return s.move(ctx, m) }); err != nil {
		disarm()
		return err
	}
	defer s.fleet.kill(v.machine)()
	disarm()
	s.fired("%s, at %s", v, s.Point)
	syncx.Sleep(ctx, s.For)
	return nil
}

// await sets off the cause, and returns the machine that reaches the trap.
func (s *strike) await(ctx context.Context, limit time.Duration, sprung <-chan int, cause func(context.Context) error) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var causeErr error
	stop := background(ctx, func(ctx context.Context) {
		// A cause that fails may have failed because the trap has sprung.
		if causeErr = cause(ctx); causeErr != nil {
			syncx.Sleep(ctx, 200*time.Millisecond)
			cancel()
		}
	})
	defer stop()
	select {
	case machine := <-sprung:
		s.entry.Start = s.now()
		return machine, nil
	case <-ctx.Done():
	}
	if stop(); causeErr != nil {
		return 0, fmt.Errorf("no node reached %s: %w", s.Point, causeErr)
	}
	return 0, fmt.Errorf("no node reached %s", s.Point)
}
