package control

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// pins is what operators did, and the planner must leave alone.
type pins struct {
	boundaries map[keyspace.Address]bool
	moved      map[keyspace.PartitionID]time.Time
}

func newPins(stored []*peerpb.Pin) pins {
	p := pins{boundaries: map[keyspace.Address]bool{}, moved: map[keyspace.PartitionID]time.Time{}}
	for _, pin := range stored {
		p.add(pin)
	}
	return p
}

func (p pins) add(pin *peerpb.Pin) {
	if boundary := pin.GetBoundary(); len(boundary) > 0 {
		p.boundaries[keyspace.Address(boundary)] = true
	} else {
		p.moved[keyspace.PartitionID(pin.GetPartition())] = time.Unix(0, pin.GetTime())
	}
}

func (c *Controller) pin(pin *peerpb.Pin) error {
	if err := c.records.SetPin(c.ctx, pin); err != nil {
		return unavailable(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pins.add(pin)
	return nil
}

func (c *Controller) pinPlacement(id keyspace.PartitionID) error {
	return c.pin(&peerpb.Pin{Partition: uint64(id), Time: c.now().UnixNano()})
}

func (c *Controller) unpin(pin *peerpb.Pin) error {
	if err := c.records.DeletePin(c.ctx, pin); err != nil {
		return unavailable(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.pins.boundaries, keyspace.Address(pin.GetBoundary()))
	delete(c.pins.moved, keyspace.PartitionID(pin.GetPartition()))
	return nil
}

// dropOldPins forgets one move that has stood for its cool-down.
func (c *Controller) dropOldPins() error {
	var old *peerpb.Pin
	c.mu.Lock()
	for id, at := range c.pins.moved {
		if c.now().Sub(at).Abs() > c.settings.CoolDown { // the clock may have been set back
			old = &peerpb.Pin{Partition: uint64(id)}
		}
	}
	c.mu.Unlock()
	if old == nil {
		return nil
	}
	return c.unpin(old)
}
