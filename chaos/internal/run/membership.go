package run

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/rpc/admincall"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func (in *injection) join(ctx context.Context) error {
	machine, err := in.Machines.Add()
	if err != nil {
		return err
	}
	in.fired("%s", Name(machine))
	return retry(ctx, func() error {
		if in.watcher.view().node(machine) == 0 {
			return errors.New("it has not joined")
		}
		return nil
	})
}

// drain empties a node, switches it off for good and removes it.
func (in *injection) drain(ctx context.Context, v victim) error {
	node := in.watcher.view().node(v.machine)
	// From here on the victim stays the same: a call that failed may have begun the drain.
	err := retry(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, commandTimeout)
		defer cancel()
		reports, err := ask(ctx, in.console, admincall.Collected(pb.AdminClient.DrainNode), &pb.DrainNodeRequest{Node: uint64(node)})
		if len(reports) > 0 && !in.entry.Fired {
			in.fired("%s", v)
		}
		return err
	})
	if err != nil {
		return err
	}
	in.fleet.retire(v.machine)
	return in.removeNode(ctx, node)
}

// healthyView returns a fresh view, or an error if the cluster is not healthy. A fault calls it
// before it destroys a disk, because writes are safe only while a majority of every partition's
// replicas survives.
func (in *injection) healthyView(ctx context.Context) (view, error) {
	seen, err := in.watcher.refresh(ctx)
	if err == nil && !seen.status.GetHealthy() {
		err = fmt.Errorf("the cluster was never healthy enough: %s", strings.Join(seen.status.GetProblems(), "; "))
	}
	return seen, err
}

func (in *injection) wipe(ctx context.Context) error {
	seen, err := in.healthyView(ctx)
	if err != nil {
		return err
	}
	v, err := in.anyRole()
	if err != nil {
		return err
	}
	in.disks.lose(seen.node(v.machine))
	if err := in.Machines.Wipe(v.machine); err != nil {
		return err
	}
	in.fired("%s", v)
	return in.removeNode(ctx, seen.node(v.machine))
}

// removeNode removes a node that will not come back. If that is not done when ctx ends,
// it is taken up again after the faults.
func (r *runner) removeNode(ctx context.Context, node keyspace.NodeID) error {
	err := retry(ctx, func() error {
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
