package controller

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// refusal returns the gRPC error for a command that the cluster's present state rules out.
func refusal(format string, args ...any) error {
	return status.Errorf(codes.FailedPrecondition, format, args...)
}

// NoSuchPartition returns the gRPC error for an unknown partition id.
func NoSuchPartition(id keyspace.PartitionID) error {
	return status.Errorf(codes.NotFound, "there is no partition %d; `kvctl partition list` shows those there are", id)
}

func noSuchNode(node keyspace.NodeID) error {
	return status.Errorf(codes.NotFound, "there is no node %d; `kvctl node list` shows those there are", node)
}

func unavailable(err error) error { return status.Error(codes.Unavailable, err.Error()) }
