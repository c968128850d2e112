package partition

import (
	"bytes"
	"fmt"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// ownerOf returns the pinned partition that has an address. The node's other data was
// pinned too, but is no part of the cut.
func (p *pinner) ownerOf(at keyspace.Address) (*fsm.State, error) {
	for _, state := range p.states {
		if state.Range.Contains(at) {
			return state, nil
		}
	}
	return nil, fmt.Errorf("%s is not pinned on node %d", at, p.host.config.Node)
}

// readPage reads from the partition that has the start of a range. It leaves out stripes,
// and what had expired.
func (p *pinner) readPage(within keyspace.Range) (*peerpb.PinReply, error) {
	state, err := p.ownerOf(within.Start)
	if err != nil {
		return nil, err
	}
	view := p.data.View()
	defer view.Close()
	page, now := new(pb.ScanResult), max(p.time, state.Time)
	room, rows := operation.MaxScanBytes, 0
	for address, record := range view.Records(within.Intersect(state.Range), false) {
		if room <= 0 || rows == maxScanRows {
			page.More, page.Resume = true, bytes.Clone(address)
			break
		}
		if rows++; !record.Expired(now) && !keyspace.Address(address).Lane().IsStripe() {
			entry := newEntry(address, record, false)
			if len(state.Salts) > 0 {
				entry.Salt = state.SaltAt(keyspace.Address(address))
			}
			page.Entries = append(page.Entries, entry)
			room -= len(entry.Key) + len(entry.Value) + entryOverheadBytes
		}
	}
	return &peerpb.PinReply{Page: page}, nil
}

func (p *pinner) readStripe(at keyspace.Address, generation uint64) (*peerpb.PinReply, error) {
	if _, err := p.ownerOf(at); err != nil {
		return nil, err
	}
	view := p.data.View()
	defer view.Close()
	for _, record := range view.Records(keyspace.Range{Start: at, End: at.Next()}, false) {
		return &peerpb.PinReply{Stripe: fsm.ReadStripe(record, generation)}, nil
	}
	return &peerpb.PinReply{Stripe: fsm.ReadStripe(storage.Record{}, generation)}, nil
}
