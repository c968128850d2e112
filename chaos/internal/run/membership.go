package run

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/heatsink-kv/heatsink/internal/admincall"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func (s *strike) join(ctx context.Context) error {
	machine, err := s.Machines.Add()
	if err != nil {
		return err
	}
	s.fired("%s", Name(machine))
	return persist(ctx, func() error {
		if s.watcher.view().node(machine) == 0 {
			return errors.New("it has not joined")
		}
		return nil
	})
}

// drain empties a node, switches it off for good and removes it.
func (s *strike) drain(ctx context.Context, v victim) error {
	node := s.watcher.view().node(v.machine)
	// From here on the victim stays the same: a call that failed may have begun the drain.
	err := persist(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, commandLimit)
		defer cancel()
		reports, err := ask(ctx, s.console, admincall.Collected(pb.AdminClient.DrainNode), &pb.DrainNodeRequest{Node: uint64(node)})
		if len(reports) > 0 && !s.entry.Fired {
			s.fired("%s", v)
		}
		return err
	})
	if err != nil {
		return err
	}
	s.fleet.retire(v.machine)
	return s.dismiss(ctx, node)
}

// healthyView comes before every loss of a disk, because the promise holds only while a
// majority of every partition's replicas survives.
func (s *strike) healthyView(ctx context.Context) (view, error) {
	seen, err := s.watcher.look(ctx)
	if err == nil && !seen.status.GetHealthy() {
		err = fmt.Errorf("the cluster was never healthy enough: %s", strings.Join(seen.status.GetProblems(), "; "))
	}
	return seen, err
}

func (s *strike) wipe(ctx context.Context) error {
	seen, err := s.healthyView(ctx)
	if err != nil {
		return err
	}
	v, err := s.anyRole()
	if err != nil {
		return err
	}
	s.disks.lose(seen.node(v.machine))
	if err := s.Machines.Wipe(v.machine); err != nil {
		return err
	}
	s.fired("%s", v)
	return s.dismiss(ctx, seen.node(v.machine))
}

// dismiss removes a node that will not come back. If that is not done when ctx ends,
// it is taken up again after the faults.
func (r *runner) dismiss(ctx context.Context, node keyspace.NodeID) error {
	err := persist(ctx, func() error {
		return unless(command(ctx, r.console, admincall.Collected(pb.AdminClient.RemoveNode), &pb.RemoveNodeRequest{Node: uint64(node)}), codes.NotFound)
	})
	if err == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leaving = append(r.leaving, node)
	return fmt.Errorf("node %d was not removed: %w", node, err)
}
