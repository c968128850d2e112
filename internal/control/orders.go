package control

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/reason"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// order is an operator's command on partitions. Each is safe to repeat, so that
// it can be put to the next controller if this one stops.
type order struct {
	*Controller
	say func(string)
	// unhold gives back the partitions that it holds, and is nil while there are none.
	unhold func()
}

// carryOut goes on with an order when its caller leaves. Its work returns the last
// line of progress.
func (c *Controller) carryOut(ctx context.Context, send func(*pb.Progress), work func(*order) (string, error)) error {
	if err := c.awaitWarm(ctx); err != nil {
		return err
	}
	select {
	case c.orders <- struct{}{}:
	default:
		return status.Errorf(codes.Unavailable, "%d commands are being carried out, which is the limit", maxOrders)
	}
	var (
		lines  = make(chan string, 64) // lines beyond these are dropped
		result string
		err    error
	)
	go func() {
		o := &order{Controller: c, say: func(line string) {
			select {
			case lines <- line:
			default:
			}
		}}
		result, err = work(o)
		o.release()
		close(lines)
		<-c.orders
	}()
	for {
		select {
		case line, more := <-lines:
			if more {
				send(&pb.Progress{Message: line})
				continue
			}
			if err == nil {
				send(&pb.Progress{Message: result})
			} else if c.ctx.Err() != nil {
				return ErrNoController
			}
			return err
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
}

func (o *order) release() {
	if o.unhold != nil {
		o.unhold()
		o.unhold = nil
	}
}

// hold reserves the partitions that pick finds, and returns them as they are once
// no step is changing them. Those steps may change what it finds.
func (o *order) hold(pick func(placement.Snapshot) ([]placement.Partition, error)) (placement.Snapshot, []placement.Partition, error) {
	var held []keyspace.PartitionID
	for {
		layout := o.layout()
		picked, err := pick(layout)
		if err != nil {
			return layout, nil, err
		}
		ids := make([]keyspace.PartitionID, len(picked))
		for i, p := range picked {
			ids[i] = p.ID
		}
		if slices.Equal(ids, held) {
			return layout, picked, nil
		}
		o.release()
		release, err := o.loop.Reserve(o.ctx, o.say, ids...)
		if err != nil {
			return layout, nil, ErrNoController
		}
		o.unhold, held = release, ids
	}
}

func (o *order) holdOne(id keyspace.PartitionID) (placement.Snapshot, placement.Partition, error) {
	layout, held, err := o.hold(func(layout placement.Snapshot) ([]placement.Partition, error) {
		at, err := partitionIn(layout, id)
		if err != nil {
			return nil, err
		}
		return layout.Partitions[at : at+1], nil
	})
	if err != nil {
		return layout, placement.Partition{}, err
	}
	return layout, held[0], nil
}

func partitionIn(layout placement.Snapshot, id keyspace.PartitionID) (int, error) {
	at := slices.IndexFunc(layout.Partitions, func(p placement.Partition) bool { return p.ID == id })
	if at < 0 {
		return 0, NoSuchPartition(id)
	}
	return at, nil
}

// take runs a step on a partition that the order holds.
func (o *order) take(layout placement.Snapshot, p placement.Partition, step placement.Step, why string) error {
	if live := liveVoters(layout, p, 0); live < p.Quorum() {
		return refusal("partition %d cannot be changed: %d of its %d voters are up, and it takes %d", p.ID, live, len(p.Voters()), p.Quorum())
	}
	step.Partition, step.Epoch, step.Range, step.Reason = p.ID, p.Epoch, p.Range, reason.Verbatim(why)
	if err := o.loop.Execute(step, o.say); err != nil {
		return status.Errorf(codes.Aborted, "the %s of partition %d was given up: %v", step.Action, p.ID, err)
	}
	return nil
}

// checkTarget refuses a node that cannot be given anything.
func checkTarget(layout placement.Snapshot, id keyspace.NodeID) error {
	switch node, member := nodeIn(layout, id); {
	case !member:
		return noSuchNode(id)
	case node.Liveness != placement.Live:
		return refusal("node %d is down", id)
	case node.Draining:
		return refusal("node %d is draining", id)
	}
	return nil
}

func refusal(format string, args ...any) error {
	return status.Error(codes.FailedPrecondition, fmt.Sprintf(format, args...))
}

// NoSuchPartition returns the gRPC error for an id that names none.
func NoSuchPartition(id keyspace.PartitionID) error {
	return status.Errorf(codes.NotFound, "there is no partition %d; `kvctl partition list` shows those there are", id)
}

func noSuchNode(node keyspace.NodeID) error {
	return status.Errorf(codes.NotFound, "there is no node %d; `kvctl node list` shows those there are", node)
}

func unavailable(err error) error { return status.Error(codes.Unavailable, err.Error()) }

// covering returns the partitions that own a range between them.
func covering(layout placement.Snapshot, r keyspace.Range) ([]placement.Partition, error) {
	var owners []placement.Partition
	for _, p := range layout.Partitions {
		if !r.Empty() && p.Range.Contains(r.Start) {
			owners, r.Start = append(owners, p), p.Range.End
		}
	}
	if !r.Empty() {
		return nil, status.Errorf(codes.Unavailable, "no node has reported the partition that holds %s", r.Start)
	}
	return owners, nil
}
