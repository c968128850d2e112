package rollback

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/storage"
	"github.com/heatsink-kv/heatsink/storage/raftlog"
)

const historyRecord = "runs"

// Positions is the furthest that a node has seen each peer's disk get.
type Positions map[keyspace.NodeID]Position

// Detector is one node's part in finding rollbacks, its own and its peers'. It is safe for
// concurrent use.
type Detector struct {
	store   *storage.Store
	history history
	changed syncx.Signal

	mu        sync.Mutex
	positions Positions
	// vouched holds the peers that, on their present link, have found the position that this node
	// remembers of them in their own history. Only a position from such a peer replaces the remembered
	// one.
	vouched map[keyspace.NodeID]bool
	// provedBy holds the peers that remember a position which proves that this node was rolled back.
	provedBy map[keyspace.NodeID]bool
}

// Open records that a new run begins, and returns a detector that remembers some positions. Applied
// is the latest time that any replica in the store has applied.
func Open(store *storage.Store, applied storage.Timestamp, remembered Positions) (*Detector, error) {
	d := &Detector{
		store: store, changed: syncx.NewSignal(),
		positions: Positions{}, vouched: map[keyspace.NodeID]bool{}, provedBy: map[keyspace.NodeID]bool{},
	}
	maps.Copy(d.positions, remembered)
	if stored := store.Local(historyRecord); stored != nil {
		if err := json.Unmarshal(stored, &d.history); err != nil {
			return nil, fmt.Errorf("the list of the node's runs on disk is damaged: %w", err)
		}
	}
	d.history = d.history.next(rand.Uint32(), applied, store.Logs().AdvanceSynced())
	stored, err := json.Marshal(d.history)
	if err != nil {
		return nil, err
	}
	store.SetLocal(historyRecord, stored)
	return d, nil
}

// Stamp adds this node's position to a frame for a peer. If the frame has a heartbeat, it also adds
// the position that this node remembers of that peer.
func (d *Detector) Stamp(to keyspace.NodeID, frame *peerpb.Frame) {
	frame.Synced = uint64(d.store.Logs().Synced())
	if frame.Heartbeat == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	frame.Heartbeat.Run, frame.Heartbeat.RolledBack = uint64(d.history.current().ID), d.provedBy[to]
	if p, known := d.positions[to]; known {
		frame.Heartbeat.YourPosition = &peerpb.DiskPosition{Run: uint64(p.Run), Synced: uint64(p.Synced)}
	}
}

// Inspect takes in a peer's frame. If the frame is that peer's first to prove that this node was
// rolled back, it returns a time that only the replicas which have applied an entry since the rollback
// have reached. Otherwise it returns 0.
func (d *Detector) Inspect(from keyspace.NodeID, frame *peerpb.Frame) (forkedAt storage.Timestamp) {
	d.mu.Lock()
	defer d.mu.Unlock()
	position := d.positions[from]
	if heartbeat := frame.Heartbeat; heartbeat != nil {
		forkedAt = d.check(from, heartbeat.YourPosition)
		// A peer that echoes this node's heartbeats has checked the position in them.
		d.vouched[from] = heartbeat.Run != 0 && heartbeat.Echo != 0 && !heartbeat.RolledBack
		if run := Run(heartbeat.Run); run != position.Run {
			position = Position{Run: run}
		}
	}
	position.Synced = max(position.Synced, raftlog.Sequence(frame.Synced))
	if d.vouched[from] && position != d.positions[from] {
		d.positions[from] = position
		d.changed.Raise()
	}
	return forkedAt
}

// Changed receives when Positions has news.
func (d *Detector) Changed() <-chan struct{} { return d.changed }

func (d *Detector) check(peer keyspace.NodeID, remembered *peerpb.DiskPosition) (forkedAt storage.Timestamp) {
	p := Position{Run(remembered.GetRun()), raftlog.Sequence(remembered.GetSynced())}
	if remembered == nil || d.provedBy[peer] || d.history.holds(p, d.store.Logs().Synced()) {
		return 0
	}
	d.provedBy[peer] = true
	return d.history.forkedAt(p)
}

// Positions forgets the peers that are gone, and returns what is remembered of the others.
func (d *Detector) Positions(gone func(keyspace.NodeID) bool) Positions {
	d.mu.Lock()
	defer d.mu.Unlock()
	for node := range d.vouched {
		if gone(node) {
			delete(d.vouched, node)
		}
	}
	maps.DeleteFunc(d.positions, func(node keyspace.NodeID, _ Position) bool { return gone(node) })
	return maps.Clone(d.positions)
}
