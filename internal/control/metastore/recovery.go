package metastore

import (
	"fmt"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// A recovery has no system partition to ask, so it reads and writes the records on a node's own disk.

// Incarnation returns which incarnation of its cluster a state is from.
func Incarnation(state *peerpb.ClusterState) keyspace.Incarnation {
	return keyspace.Incarnation(state.GetIncarnation())
}

// Lost reports whether a recovery has given up a node.
func Lost(state *peerpb.ClusterState, node keyspace.NodeID) bool {
	return slices.Contains(state.GetLostNodes(), uint64(node))
}

func addressOf(key string) keyspace.Address {
	return keyspace.Encode(keyspace.SystemTenant, 0, []byte(key))
}

func rangeUnder(prefix string) keyspace.Range {
	return keyspace.KeyRange(keyspace.SystemTenant, 0, []byte(prefix), keyspace.PrefixEnd([]byte(prefix)))
}

// Remains is what a recovery needs of one replica of the system partition. A node without one has the zero value.
type Remains struct {
	State         *peerpb.ClusterState
	Descriptors   []*pb.Descriptor
	LastPartition keyspace.PartitionID
	LastEvent     uint64
}

// ReadRemains reads the single records through latest, which may know of writes that the view lacks.
func ReadRemains(view *storage.View, latest func(keyspace.Address) (storage.Record, bool)) (remains Remains, err error) {
	if record, found := latest(addressOf(stateKey)); found {
		remains.State = new(peerpb.ClusterState)
		if err := decode([]byte(stateKey), record.Value, remains.State); err != nil {
			return remains, err
		}
	}
	if record, found := latest(addressOf(lastPartitionKey)); found {
		reserved, _ := strconv.ParseUint(string(record.Value), 10, 64) // only increments write it
		remains.LastPartition = keyspace.FirstPartition + keyspace.PartitionID(reserved)
	}
	for address, record := range view.Records(rangeUnder(descriptorPrefix), false) {
		descriptor := new(pb.Descriptor)
		if err := decode(address, record.Value, descriptor); err != nil {
			return remains, err
		}
		remains.Descriptors = append(remains.Descriptors, descriptor)
	}
	for address := range view.Records(rangeUnder(eventPrefix), true) {
		remains.LastEvent, _ = strconv.ParseUint(string(address[len(addressOf(eventPrefix)):]), 10, 64)
		break
	}
	return remains, nil
}

// Beginning is what a new incarnation's system partition starts with, beside what it inherits.
type Beginning struct {
	State         *peerpb.ClusterState
	Descriptors   []keyspace.Descriptor
	LastPartition keyspace.PartitionID
	// Event has its sequence number, from which the later ones go on.
	Event Event
	// Version is given to each record that is written.
	Version Version
}

// Write adds the records to a batch. It drops the steps that were in flight, whose partitions may be gone.
func (b Beginning) Write(view *storage.View, batch *storage.Batch) error {
	for address := range view.Records(rangeUnder(stepPrefix), false) {
		batch.Delete(keyspace.Address(address))
	}
	set := func(key string, value []byte) {
		batch.Set(addressOf(key), storage.Record{Value: value, Version: uint64(b.Version)})
	}
	set(lastPartitionKey, strconv.AppendUint(nil, uint64(b.LastPartition-keyspace.FirstPartition), 10))
	records := map[string]proto.Message{stateKey: b.State, numbered(eventPrefix, b.Event.Sequence): b.Event.record(version.Recovery)}
	for _, d := range b.Descriptors {
		records[numbered(descriptorPrefix, d.ID)] = d.Proto()
	}
	for key, record := range records {
		value, err := proto.Marshal(record)
		if err != nil {
			return fmt.Errorf("record %s: %w", key, err)
		}
		set(key, value)
	}
	return nil
}
