package run

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/rpc/admincall"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	probeTimeout = 2 * time.Second
	remindEvery  = 3 * time.Second
)

// awaitRecovery records how the cluster recovers, under traffic, and what it then holds.
func (r *runner) awaitRecovery(ctx context.Context, stopTraffic func()) {
	after := &history.Recovery{Healed: r.now()}
	r.record.Recovery = after
	wait := func(condition func(context.Context) error) history.Wait {
		ctx, cancel := context.WithTimeout(ctx, waitTimeout)
		defer cancel()
		logged := r.now()
		err := retry(ctx, func() error {
			err := condition(ctx)
			if err != nil && r.now() > logged+remindEvery {
				logged = r.now()
				r.logf("still waiting: %v", err)
			}
			return err
		})
		w := history.Wait{Took: r.now() - after.Healed}
		if err != nil {
			w.Obstacle = err.Error()
		}
		return w
	}
	if ctx.Err() == nil {
		r.logf("healed; waiting for every node to serve every partition")
	}
	after.Serving = wait(r.serving)
	stopTraffic()
	if ctx.Err() != nil {
		return
	}
	r.logf("waiting for repairs, then reading everything back and comparing the replicas")
	// Remedies are turned off, so that replicas stay where they are while they are compared. A
	// change of the setting replicas may have been cut short.
	if after.Settled = wait(func(ctx context.Context) error {
		return errors.Join(r.set(ctx, "adaptive", "off"), r.resetReplicas(ctx))
	}); after.Settled.Obstacle == "" {
		after.Settled = wait(r.settled)
	}

	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	after.Unread = r.traffic.ReadBack(ctx)
	if err := retry(ctx, func() error { return r.compare(ctx, after) }); err != nil {
		r.record.Troubles = append(r.record.Troubles, "the replicas could not all be compared: "+err.Error())
	}
	if err := retry(ctx, func() error { return r.watcher.readEvents(ctx) }); err != nil {
		r.record.Troubles = append(r.record.Troubles, "the last events could not be read: "+err.Error())
	}
	after.Finished = wait(r.attemptsFinished)
}

// serving tries a read and a write of every partition through every node.
func (r *runner) serving(ctx context.Context) error {
	v, err := r.watcher.refresh(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var probes errgroup.Group
	for _, machine := range r.fleet.inService() {
		for _, p := range v.partitions {
			probes.Go(func() error {
				if err := probe(ctx, r.console.conn(machine), p.GetStart()); err != nil {
					return fmt.Errorf("partition %d through %s: %w", p.GetId(), Name(machine), err)
				}
				return nil
			})
		}
	}
	return probes.Wait()
}

// settled removes the nodes that faults could not remove in time, and then checks that the cluster
// is at rest.
func (r *runner) settled(ctx context.Context) error {
	leaving := r.leaving
	r.leaving = nil
	errs := slicex.Map(leaving, func(node keyspace.NodeID) error { return r.removeNode(ctx, node) })
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return r.atRest(ctx)
}

// atRest returns an error that lists what is wrong, unless the cluster is healthy, has all its
// nodes and replicas, and has no change under way.
func (r *runner) atRest(ctx context.Context) error {
	v, err := r.watcher.refresh(ctx)
	if err != nil {
		return err
	}
	obstacles := slices.Concat(v.status.GetProblems(), v.status.GetSteps())
	if !v.status.GetHealthy() {
		obstacles = append(obstacles, "it is not healthy")
	}
	for _, machine := range r.fleet.inService() {
		if v.node(machine) == 0 {
			obstacles = append(obstacles, Name(machine)+" has not joined")
		} else if r.disks.isLost(v.node(machine)) {
			obstacles = append(obstacles, fmt.Sprintf("%s has not rejoined under a new id since node %d lost its disk", Name(machine), v.node(machine)))
		}
	}
	for _, node := range v.status.GetNodes() {
		if node.GetState() == "draining" {
			obstacles = append(obstacles, fmt.Sprintf("node %d is draining", node.GetId()))
		}
	}
	for _, p := range v.partitions {
		if len(p.GetLearners()) > 0 || len(p.GetReplicas()) != r.replicas() {
			obstacles = append(obstacles, fmt.Sprintf("partition %d has voters %v and learners %v", p.GetId(), p.GetReplicas(), p.GetLearners()))
		}
		for _, salt := range p.GetSalts() {
			if salt.GetState() != "salted" {
				obstacles = append(obstacles, fmt.Sprintf("%q is still %s", salt.GetKey(), salt.GetState()))
			}
		}
	}
	if len(obstacles) > 0 {
		return errors.New(strings.Join(obstacles, "; "))
	}
	return nil
}

// attemptsFinished returns an error while a leader has an intent or a decision.
func (r *runner) attemptsFinished(ctx context.Context) error {
	v, err := r.watcher.refresh(ctx)
	for _, node := range v.status.GetNodes() {
		if left := node.GetCounters().GetUnfinishedAttempts(); left > 0 && slices.Contains(v.live(), node.GetId()) {
			return fmt.Errorf("node %d has the intents or decisions of %d attempts", node.GetId(), left)
		}
	}
	return err
}

// compare runs Admin.Verify, and returns an error if another try could tell more.
// A difference is final.
func (r *runner) compare(ctx context.Context, after *history.Recovery) error {
	results, err := ask(ctx, r.console, admincall.Collected(pb.AdminClient.Verify), &pb.VerifyRequest{})
	after.Comparisons, after.Partitions = nil, nil
	compared := map[keyspace.PartitionID]bool{}
	for _, result := range results {
		c := history.Comparison{Partition: keyspace.PartitionID(result.GetPartition()), Detail: result.GetDetail()}
		c.Complete, c.Differs = result.GetVerdict() == pb.VerifyResponse_VERDICT_OK, result.GetVerdict() == pb.VerifyResponse_VERDICT_FAILED
		after.Comparisons, compared[c.Partition] = append(after.Comparisons, c), c.Complete
	}
	v, refreshErr := r.watcher.refresh(ctx)
	for _, p := range v.partitions {
		id := keyspace.PartitionID(p.GetId())
		after.Partitions = append(after.Partitions, history.Partition{ID: id, Start: p.GetStart().GetText(), End: p.GetEnd().GetText()})
		if err == nil && !compared[id] {
			err = fmt.Errorf("partition %d was left out", id)
		}
	}
	if slices.ContainsFunc(after.Comparisons, func(c history.Comparison) bool { return c.Differs }) {
		return nil
	}
	if i := slices.IndexFunc(after.Comparisons, func(c history.Comparison) bool { return !c.Complete }); i >= 0 {
		return errors.New(after.Comparisons[i].Detail)
	}
	return errors.Join(err, refreshErr)
}
