package run

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// The controller does not merge an operator's splits away, so past this many
// partitions the operator merges instead of splitting.
const manyPartitions = 8

// rearrange splits, merges, moves and hands over partitions by turns, on top of what
// the controller decides. Under faults, any of these may fail.
func (r *runner) rearrange(ctx context.Context) {
	random := rand.New(rand.NewPCG(r.Seed, 2))
	split := func(ctx context.Context) error {
		if len(r.watcher.view().partitions) > manyPartitions {
			return r.merge(ctx, random)
		}
		return r.split(ctx)
	}
	move := func(ctx context.Context) error {
		m, err := r.pickMove(ctx, random, false)
		if err != nil {
			return err
		}
		return r.move(ctx, m)
	}
	merge := func(ctx context.Context) error { return r.merge(ctx, random) }
	lead := func(ctx context.Context) error { return r.lead(ctx, random) }
	commands := []func(context.Context) error{split, split, move, lead, merge}
	for turn := 0; ctx.Err() == nil; turn++ {
		limited, cancel := context.WithTimeout(ctx, commandTimeout)
		_ = retry(limited, func() error { return commands[turn%len(commands)](limited) })
		cancel()
		syncx.Sleep(ctx, 700*time.Millisecond)
	}
}

// steerSplits turns splits by load off while the traffic needs a hot range to stay in one
// partition. The controller spreads a range's reads only if it cannot split the range.
func (r *runner) steerSplits(ctx context.Context) {
	for whole := false; ctx.Err() == nil; syncx.Sleep(ctx, 100*time.Millisecond) {
		if whole != r.traffic.WantsRangeWhole() {
			whole = !whole
			_ = r.set(ctx, "remedy.split", map[bool]string{true: "off", false: "on"}[whole]) // fails only when ctx ends
		}
	}
}

func (r *runner) split(ctx context.Context) error {
	return longCommand(ctx, r.console, pb.AdminClient.SplitPartition, r.traffic.SplitPoint())
}

func (r *runner) merge(ctx context.Context, random *rand.Rand) error {
	v, err := r.watcher.refresh(ctx)
	if err != nil {
		return err
	}
	if len(v.partitions) == 1 {
		return errors.Join(errors.New("there was only one partition"), r.split(ctx))
	}
	left := pick(random, v.partitions[:len(v.partitions)-1])
	return longCommand(ctx, r.console, pb.AdminClient.MergePartition, &pb.MergePartitionRequest{Partition: left.GetId()})
}

func (r *runner) pickMove(ctx context.Context, random *rand.Rand, ofLeader bool) (*pb.MovePartitionRequest, error) {
	v, err := r.watcher.refresh(ctx)
	if err != nil {
		return nil, err
	}
	p := pick(random, v.partitions)
	m := &pb.MovePartitionRequest{Partition: p.GetId(), From: pick(random, p.GetReplicas())}
	m.To = pick(random, without(v.live(), slices.Concat(p.GetReplicas(), p.GetLearners())...))
	if ofLeader {
		m.From = p.GetLeader()
	}
	if m.From == 0 || m.To == 0 {
		return nil, errors.New("no replica can be moved now")
	}
	return m, nil
}

func (r *runner) move(ctx context.Context, m *pb.MovePartitionRequest) error {
	return longCommand(ctx, r.console, pb.AdminClient.MovePartition, m)
}

func (r *runner) lead(ctx context.Context, random *rand.Rand) error {
	p := r.watcher.view().target(random)
	request := &pb.LeadPartitionRequest{Partition: p.GetId(), Node: pick(random, without(p.GetReplicas(), p.GetLeader()))}
	return longCommand(ctx, r.console, pb.AdminClient.LeadPartition, request)
}

func (r *runner) set(ctx context.Context, name, value string) error {
	return retry(ctx, func() error {
		return command(ctx, r.console, pb.AdminClient.SetSetting, &pb.SetSettingRequest{Name: name, Value: value})
	})
}
