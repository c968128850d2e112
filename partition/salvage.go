package partition

import (
	"fmt"
	"maps"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/storage"
	"github.com/heatsink-kv/heatsink/storage/raftlog"
)

// Salvage visits every record in a store on which no host runs, and changes none. It includes the
// writes at the end of each log that had not been applied yet, since those may have been acknowledged.
// A record's value lasts only until visit returns.
func Salvage(store *storage.Store, visit func(keyspace.Address, storage.Record) error) error {
	view := store.View()
	defer view.Close()
	for _, id := range store.Replicas() {
		m := fsm.Load(store, view, id)
		written, err := replayWrites(m, store.Logs().OpenLog(id, m.Replica))
		if err != nil {
			return fmt.Errorf("partition %d: %w", id, err)
		}
		for raw, record := range view.Records(m.Range, false) {
			if address := keyspace.Address(raw); !written[address] {
				if err := visit(address, record); err != nil {
					return err
				}
			}
		}
		for _, address := range slices.Sorted(maps.Keys(written)) {
			if record, found := m.Pending(address); found {
				if err := visit(address, record); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// replayWrites gives a machine the writes that follow its state, and returns their addresses.
func replayWrites(m *fsm.Machine, log *raftlog.Log) (map[keyspace.Address]bool, error) {
	written := map[keyspace.Address]bool{}
	for entry := range consensus.Tail(log, m.Applied, m.AppliedTerm) {
		if entry.Members != nil {
			continue
		}
		var command peerpb.Command
		if err := decodeEntry(entry.Data, version.This.Newest, &command); err != nil {
			return nil, fmt.Errorf("entry %d: %w", entry.Index, err)
		}
		m.Advance(entry.Index, entry.Term, &command)
		for _, encoded := range command.Ops {
			var op peerpb.Write
			if err := decodeWrite(encoded, &op); err != nil {
				return nil, fmt.Errorf("entry %d: %w", entry.Index, err)
			}
			if m.Write(&op, nil); m.Range.Contains(operation.WriteAddress(&op)) {
				written[operation.WriteAddress(&op)] = true
			}
		}
	}
	return written, nil
}
