package run

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// disks tracks which nodes have lost their disks to a fault. Those must come back under a new id,
// and no others may. This needs its own check: a node that wrongly takes its disk for damaged or
// rolled back is rebuilt by its peers, so the traffic would not show it.
type disks struct {
	mu   sync.Mutex
	lost map[keyspace.NodeID]bool
	// running is the latest node that has reported from each machine.
	running map[int]keyspace.NodeID
	// replaced has the nodes whose machines have since joined under a new id.
	replaced map[keyspace.NodeID]Exit
}

func newDisks() *disks {
	return &disks{lost: map[keyspace.NodeID]bool{}, running: map[int]keyspace.NodeID{}, replaced: map[keyspace.NodeID]Exit{}}
}

func (d *disks) lose(node keyspace.NodeID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lost[node] = true
}

func (d *disks) isLost(node keyspace.NodeID) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.lost[node]
}

// see notes which node runs on each machine. It leaves out those that have not reported,
// since a machine that is killed while it joins may never learn the id that it was given.
func (d *disks) see(v view) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, status := range v.status.GetNodes() {
		node := keyspace.NodeID(status.GetId())
		machine := v.machine(node)
		if machine < 0 || status.GetCounters() == nil || node <= d.running[machine] {
			continue
		}
		if former := d.running[machine]; former != 0 {
			detail := fmt.Sprintf("node %d gave up a sound disk, and rejoined as node %d", former, node)
			d.replaced[former] = Exit{Machine: machine, At: time.Now(), Detail: detail}
		}
		d.running[machine] = node
	}
}

// abandoned returns an exit for each node that gave up its id although its disk was sound.
func (d *disks) abandoned() []Exit {
	d.mu.Lock()
	defer d.mu.Unlock()
	var exits []Exit
	for _, node := range slices.Sorted(maps.Keys(d.replaced)) {
		if !d.lost[node] {
			exits = append(exits, d.replaced[node])
		}
	}
	return exits
}
