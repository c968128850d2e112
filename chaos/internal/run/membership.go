package run

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/rpc/admincall"
	"github.com/heatsink-kv/heatsink/internal/syncx"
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

// aimedAtDisk makes a fault that waits for a healthy cluster, and then hits the disk of any node.
func aimedAtDisk(hit func(*injection, context.Context, victim, keyspace.NodeID) error) func(*injection, context.Context) error {
	return func(in *injection, ctx context.Context) error {
		seen, err := in.healthyView(ctx)
		if err != nil {
			return err
		}
		v, err := in.anyRole()
		if err != nil {
			return err
		}
		return hit(in, ctx, v, seen.node(v.machine))
	}
}

func (in *injection) wipe(ctx context.Context, v victim, node keyspace.NodeID) error {
	in.disks.lose(node)
	if err := in.Machines.Wipe(v.machine); err != nil {
		return err
	}
	in.fired("%s", v)
	return in.removeNode(ctx, node)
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

// rollBack copies a node's disk, lets the node run on, and then restarts it on the copy. Its
// peers must find that out, and it must rejoin under a new id. If it has not done so when the
// injectors end, the cluster does not count as settled.
func (in *injection) rollBack(ctx context.Context, v victim, node keyspace.NodeID) error {
	how, release := "while it ran", func() {}
	if in.random.IntN(2) == 0 {
		how, release = "while it was down", in.fleet.kill(v.machine)
	}
	putBack, err := in.processes().CopyDisk(v.machine)
	if release(); err != nil {
		return err
	}
	copied := in.now()

	// A peer can detect the rollback only if it has heard from the node since the copy was made.
	// The sleep then gives the peers time to store what they heard, in case they are all killed.
	if err := retry(ctx, func() error { return in.servesThrough(ctx, v.machine) }); err != nil {
		return err
	}
	syncx.Sleep(ctx, in.For)
	if err := retry(ctx, func() error { _, err := in.healthyView(ctx); return err }); err != nil {
		return err
	}
	in.disks.lose(node)
	if err := putBack(); err != nil {
		return err
	}
	in.entry.Start = in.now()
	in.fired("%s, to a copy made %.1fs ago %s", v, (in.now() - copied).Seconds(), how)
	return retry(ctx, func() error {
		if now := in.watcher.view().node(v.machine); now == node || now == 0 {
			return fmt.Errorf("node %d has not rejoined under a new id", node)
		}
		return nil
	})
}

// servesThrough tries a read and a write of the first partition through one machine.
func (in *injection) servesThrough(ctx context.Context, machine int) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return probe(ctx, in.console.conn(machine), in.watcher.view().partitions[0].GetStart())
}
