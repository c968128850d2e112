package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/heatsink-kv/heatsink/chaos/internal/plan"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// replicas returns the setting replicas with which the run begins and ends.
func (c Config) replicas() int { return cmp.Or(c.Replicas, plan.FewReplicas) }

// mostReplicas returns the highest value that the setting has during the run.
func (c Config) mostReplicas() int {
	if c.Plan.Has(plan.SetReplicas) {
		return plan.ManyReplicas
	}
	return c.replicas()
}

// resetReplicas gives the setting the run's own value. A run that stays at the default sets nothing, so
// that it also works with a kvd which lacks the setting.
func (r *runner) resetReplicas(ctx context.Context) error {
	if r.mostReplicas() == plan.FewReplicas {
		return nil
	}
	return r.set(ctx, "replicas", strconv.Itoa(r.replicas()))
}

// setReplicas changes the setting to its other value, and back once the fault's time is over. The second
// change may well come while the cluster is still carrying out the first.
func (in *injection) setReplicas(ctx context.Context) error {
	other := plan.FewReplicas + plan.ManyReplicas - in.replicas()
	if err := in.set(ctx, "replicas", strconv.Itoa(other)); err != nil {
		return err
	}
	// The fault has hit something only once a partition has followed the setting.
	err := retry(ctx, func() error {
		v, err := in.watcher.refresh(ctx)
		if err == nil && !slices.ContainsFunc(v.partitions, func(p *pb.PartitionStatus) bool { return len(p.GetReplicas()) == other }) {
			err = fmt.Errorf("no partition came to have %d replicas", other)
		}
		return err
	})
	if err != nil {
		return err
	}
	in.fired("from %d to %d, and back", in.replicas(), other)
	syncx.Sleep(ctx, in.For)
	return in.resetReplicas(ctx)
}

// twoVoters picks the leader of a partition and one of its followers, or else two followers.
func (in *injection) twoVoters(v view) (pair [2]victim, err error) {
	p := v.target(in.random)
	if len(p.GetReplicas()) < plan.ManyReplicas {
		return pair, fmt.Errorf("partition %d has only the voters %v", p.GetId(), p.GetReplicas())
	}
	first := pick(in.random, []uint64{p.GetLeader(), p.GetLeader(), pick(in.random, p.GetReplicas())})
	for i, node := range []uint64{first, pick(in.random, without(p.GetReplicas(), first))} {
		role := "follower"
		if node == p.GetLeader() {
			role = "leader"
		}
		if pair[i], err = in.victim(v, keyspace.NodeID(node), fmt.Sprintf("%s of partition %d", role, p.GetId())); err != nil {
			break
		}
	}
	return pair, err
}

func (in *injection) killTwo(ctx context.Context) error {
	pair, err := in.twoVoters(in.watcher.view())
	if err == nil {
		in.kill(ctx, fmt.Sprintf("%s, and %s", pair[0], pair[1]), pair[0].machine, pair[1].machine)
	}
	return err
}

// wipeTwo destroys two disks at once, as soon as every partition has five live voters to lose them from.
func (in *injection) wipeTwo(ctx context.Context) error {
	seen, err := in.healthyView(ctx)
	if err != nil {
		return err
	}
	// A healthy cluster may have fewer voters than the setting, if it is short of nodes for a moment.
	if len(seen.live()) < plan.ManyReplicas || slicex.Count(seen.status.GetNodes(), (*pb.NodeStatus).GetSystem) < plan.ManyReplicas {
		return errors.New("the cluster never had five replicas of every partition")
	}
	pair, err := in.twoVoters(seen)
	if err != nil {
		return err
	}
	first, second := seen.node(pair[0].machine), seen.node(pair[1].machine)
	in.disks.lose(first)
	in.disks.lose(second)
	release := in.fleet.kill(pair[0].machine, pair[1].machine)
	in.fired("%s, and %s", pair[0], pair[1])
	err = errors.Join(in.Machines.Wipe(pair[0].machine), in.Machines.Wipe(pair[1].machine))
	if release(); err != nil {
		return err
	}
	return errors.Join(in.removeNode(ctx, first), in.removeNode(ctx, second))
}
