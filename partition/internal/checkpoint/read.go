package checkpoint

import (
	"fmt"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/storage"
)

// ownerOf returns the state of the partition that has an address. The store's checkpoint holds the
// node's other data too, but that is no part of the backup.
func (c *checkpoint) ownerOf(at keyspace.Address) (*fsm.State, error) {
	for _, state := range c.states {
		if state.Range.Contains(at) {
			return state, nil
		}
	}
	return nil, fmt.Errorf("%s is not pinned on node %d", at, c.node.ID)
}

// readPage reads from the partition that has the start of a range.
func (c *checkpoint) readPage(within keyspace.Range) (*peerpb.CheckpointReply, error) {
	state, err := c.ownerOf(within.Start)
	if err != nil {
		return nil, err
	}
	view := c.data.View()
	defer view.Close()
	return &peerpb.CheckpointReply{Page: fsm.ScanForBackup(view, within, state, max(c.time, state.Time))}, nil
}

func (c *checkpoint) readStripe(at keyspace.Address, generation uint64) (*peerpb.CheckpointReply, error) {
	if _, err := c.ownerOf(at); err != nil {
		return nil, err
	}
	view := c.data.View()
	defer view.Close()
	for _, record := range view.Records(keyspace.Range{Start: at, End: at.Next()}, false) {
		return &peerpb.CheckpointReply{Stripe: fsm.ReadStripe(record, generation)}, nil
	}
	return &peerpb.CheckpointReply{Stripe: fsm.ReadStripe(storage.Record{}, generation)}, nil
}
