package run

import (
	"context"
	"fmt"

	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// rollBack copies a node's disk, lets the node run on, and then restarts it on the copy. Its
// peers must find that out, and it must rejoin under a new id. If it has not done so when the
// injectors end, the cluster does not count as settled.
func (in *injection) rollBack(ctx context.Context) error {
	seen, err := in.healthyView(ctx)
	if err != nil {
		return err
	}
	v, err := in.anyRole()
	if err != nil {
		return err
	}
	node, how, release := seen.node(v.machine), "while it ran", func() {}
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
