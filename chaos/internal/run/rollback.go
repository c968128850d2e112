package run

import (
	"context"
	"fmt"

	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// rollBack copies a node's disk, lets the node run on, and then restarts it on the copy. Its
// peers must find that out, and it must rejoin under a new id. If it has not done so when the
// faults end, the cluster does not count as settled.
func (s *strike) rollBack(ctx context.Context) error {
	seen, err := s.healthyView(ctx)
	if err != nil {
		return err
	}
	v, err := s.anyRole()
	if err != nil {
		return err
	}
	node, how, release := seen.node(v.machine), "while it ran", func() {}
	if s.random.IntN(2) == 0 {
		how, release = "while it was down", s.fleet.kill(v.machine)
	}
	putBack, err := s.processes().CopyDisk(v.machine)
	if release(); err != nil {
		return err
	}
	copied := s.now()

	// No peer can tell the copy from the node's later self unless it has heard from that. The
	// wait then gives the peers time to store what they heard, in case they are all killed.
	if err := persist(ctx, func() error { return s.servesThrough(ctx, v.machine) }); err != nil {
		return err
	}
	syncx.Sleep(ctx, s.For)
	if err := persist(ctx, func() error { _, err := s.healthyView(ctx); return err }); err != nil {
		return err
	}
	s.disks.lose(node)
	if err := putBack(); err != nil {
		return err
	}
	s.entry.Start = s.now()
	s.fired("%s, to a copy made %.1fs ago %s", v, (s.now() - copied).Seconds(), how)
	return persist(ctx, func() error {
		if now := s.watcher.view().node(v.machine); now == node || now == 0 {
			return fmt.Errorf("node %d has not rejoined under a new id", node)
		}
		return nil
	})
}

// servesThrough tries a read and a write of the first partition through one machine.
func (s *strike) servesThrough(ctx context.Context, machine int) error {
	ctx, cancel := context.WithTimeout(ctx, probeLimit)
	defer cancel()
	return probe(ctx, s.console.conn(machine), s.watcher.view().partitions[0].GetStart())
}
