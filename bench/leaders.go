package main

import (
	"context"
	"errors"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// leaderships is the raft term of each partition at some moment, and the log of events from then on.
type leaderships struct {
	terms map[uint64]uint64
	since eventLog
}

func (c *cluster) leaderships(ctx context.Context) (leaderships, error) {
	log, logErr := openEventLog(ctx, c.admin)
	terms, err := c.terms(ctx)
	return leaderships{terms, log}, errors.Join(logErr, err)
}

// lost counts the elections since then that the cluster did not order.
func (l leaderships) lost(ctx context.Context, c *cluster) (int, error) {
	now, err := c.terms(ctx)
	if err != nil {
		return 0, err
	}
	// A handover is recorded once it is over.
	if err := c.await(ctx, anyLayout); err != nil {
		return 0, err
	}
	events, err := l.since.read(ctx)
	return unplannedElections(l.terms, now, events), err
}

// unplannedElections allows a partition one new term for each step that may hand over its
// lead. The system partition is in no map, but each new leader of it records an event.
func unplannedElections(before, after map[uint64]uint64, events []*pb.Event) (count int) {
	planned := map[uint64]uint64{}
	for _, e := range events {
		switch e.Action {
		case "move-leader", "move-replica":
			planned[e.Partition]++
		case "controller":
			count++
		}
	}
	for partition, was := range before {
		if expected := was + planned[partition]; after[partition] > expected {
			count += int(after[partition] - expected)
		}
	}
	return count
}

// terms asks every node, since each is sure only of its own replicas.
func (c *cluster) terms(ctx context.Context) (map[uint64]uint64, error) {
	terms := map[uint64]uint64{}
	for _, conn := range c.conns {
		reply, err := pb.NewRoutingClient(conn).Map(ctx, &pb.MapRequest{})
		if err != nil {
			return nil, err
		}
		for _, route := range reply.Routes {
			terms[route.Partition.Id] = max(terms[route.Partition.Id], route.Term)
		}
	}
	return terms, nil
}
