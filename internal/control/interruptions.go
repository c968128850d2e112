package control

import (
	"fmt"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// interruption is a salt that a call ended because it needed the exact value.
type interruption struct {
	home       keyspace.Address
	generation uint64
}

// tellInterruptions tells of each once.
func (c *Controller) tellInterruptions() {
	var events []*pb.Event
	seen := map[interruption]time.Time{}
	c.mu.Lock()
	for id, at := range c.interruptions {
		if time.Since(at) < time.Minute { // it drops out of reports while its partition splits
			seen[id] = at
		}
	}
	for _, owner := range c.catalog.directory {
		for _, s := range c.catalog.entry(owner.ID).survey.GetSalts() {
			id := interruption{keyspace.Address(s.GetAddress()), s.GetGeneration()}
			if !s.GetInterrupted() {
				continue
			}
			if _, told := seen[id]; !told {
				reason := fmt.Sprintf("A call needed the counter's exact value, as Increment, Put, Delete and Expire do, so its %d stripes are folded back into it. That holds salting off for a while.", s.GetStripes())
				events = append(events, aboutKey(&pb.Event{Action: string(placement.Unsalt), Partition: uint64(owner.ID), Reason: reason}, id.home))
			}
			seen[id] = time.Now()
		}
	}
	c.interruptions = seen
	c.mu.Unlock()
	for _, event := range events {
		if !c.wasTold(event) {
			c.tell(event)
		}
	}
}

// wasTold reports whether an earlier controller has told of an interruption: the last
// that the events say of the key's salt is then that it has ended.
func (c *Controller) wasTold(unsalt *pb.Event) bool {
	const recentEvents = 1000
	if time.Since(c.began) > 2*warmUpTime {
		return false
	}
	events, _ := c.records.Events(c.ctx, 0, recentEvents) // without them, it is told twice
	for _, e := range slices.Backward(events) {
		if action := placement.Action(e.GetAction()); e.GetSubject() == unsalt.GetSubject() && (action == placement.Salt || action == placement.Unsalt) {
			return action == placement.Unsalt
		}
	}
	return false
}
