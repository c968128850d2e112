package datadir

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition"
	"github.com/heatsink-kv/heatsink/partition/rollback"
	"github.com/heatsink-kv/heatsink/storage"
)

const (
	// What the node learns about its peers is saved at once, but under steady load only at this
	// interval. A crash therefore loses at most one interval of it.
	peersSaveInterval, peersSaveBurst = time.Second, 20
	// For leavingNotice before a node gives up its store, it announces that it is about to, so that
	// two nodes never do so at the same time.
	leavingNotice = time.Second
)

// peersFile is the content of storage.PeersFile. An operator who wants to go back to old copies
// of all data directories deletes that file, so everything that would prevent this is kept in it.
type peersFile struct {
	Cluster   keyspace.ClusterID  `json:"cluster"`
	Node      keyspace.NodeID     `json:"node"`
	Positions rollback.Positions  `json:"positions"`
	Suspicion partition.Suspicion `json:"suspicion"`
}

// Membership is what a Watchdog needs to know about the cluster.
type Membership interface {
	State() *peerpb.ClusterState
	// InTouch reports whether the node reaches a controller.
	InTouch() bool
}

// Watchdog decides whether a member can go on using its store. A store that was rolled back, or
// that holds a replica which differs from the others, is given up like a damaged one, as soon as
// the cluster can do without the node.
type Watchdog struct {
	store    *storage.Store
	detector *rollback.Detector
	// Watch sets quarantine before the node serves or has peers.
	quarantine *partition.Quarantine
	leaving    atomic.Bool
	// inspecting keeps an outgoing heartbeat from admitting a rollback before the replicas have been stopped.
	inspecting sync.RWMutex

	leavingSince time.Time // owned by the goroutine that calls Check

	saving sync.Mutex // guards saved
	saved  peersFile
}

// OpenWatchdog reads what the member knew about its peers when it last ran.
func OpenWatchdog(store *storage.Store, cluster keyspace.ClusterID, node keyspace.NodeID) (w *Watchdog, err error) {
	w = &Watchdog{store: store}
	if w.saved, err = readPeersFile(store, cluster, node); err != nil {
		return nil, err
	}
	applied, _ := partition.LatestTime(store)
	w.detector, err = rollback.Open(store, applied, w.saved.Positions)
	return w, err
}

// readPeersFile returns a member's file. It is empty if the stored one dates from when the node had another id.
func readPeersFile(store *storage.Store, cluster keyspace.ClusterID, node keyspace.NodeID) (saved peersFile, err error) {
	if _, err = readJSON(store, storage.PeersFile, &saved); saved.Cluster != cluster || saved.Node != node {
		saved = peersFile{Cluster: cluster, Node: node}
	}
	return saved, err
}

// QuarantineCause says why a member cannot trust its replicas, as far as its directory tells. It is empty if it can.
func (d *Dir) QuarantineCause() (string, error) {
	id := d.Identity.Get()
	saved, err := readPeersFile(d.Store, keyspace.ClusterID(id.GetClusterId()), keyspace.NodeID(id.GetNode()))
	return saved.Suspicion.Cause, err
}

// SavedSuspicion returns the doubts about the store that the last run left. Call it before Watch.
func (w *Watchdog) SavedSuspicion() partition.Suspicion { return w.saved.Suspicion }

// Watch connects the watchdog to the node's replicas. Call it before the node serves or has peers.
func (w *Watchdog) Watch(quarantine *partition.Quarantine) { w.quarantine = quarantine }

// Stamp implements transport.Inspector.
func (w *Watchdog) Stamp(to keyspace.NodeID, frame *peerpb.Frame) {
	w.inspecting.RLock()
	defer w.inspecting.RUnlock()
	if w.detector.Stamp(to, frame); frame.Heartbeat != nil && w.quarantine.Suspicion().Cause != "" {
		frame.Heartbeat.Quarantine = &peerpb.Quarantine{Leaving: w.leaving.Load()}
		running, _ := w.quarantine.Replicas()
		for _, id := range running {
			frame.Heartbeat.Quarantine.Running = append(frame.Heartbeat.Quarantine.Running, uint64(id))
		}
	}
}

// Inspect implements transport.Inspector.
func (w *Watchdog) Inspect(from keyspace.NodeID, frame *peerpb.Frame) {
	if frame.Heartbeat != nil {
		w.inspecting.Lock()
		defer w.inspecting.Unlock()
	}
	if forkedAt := w.detector.Inspect(from, frame); forkedAt != 0 {
		w.quarantine.RolledBack(from, forkedAt)
	}
}

// RememberPeers saves the peers' positions whenever they change, until the context ends.
func (w *Watchdog) RememberPeers(ctx context.Context, cluster Membership) {
	for saves := rate.NewLimiter(rate.Every(peersSaveInterval), peersSaveBurst); saves.Wait(ctx) == nil; {
		select {
		case <-w.detector.Changed():
			_ = w.Save(cluster) // the node's maintenance loop warns if the directory cannot be written to
		case <-ctx.Done():
		}
	}
}

// Check saves any suspicion of the store. When the cluster can do without the node, Check calls
// handOver to give the node's leaderships away and then gives the store up, and does not return.
func (w *Watchdog) Check(cluster Membership, handOver func()) error {
	suspicion := w.quarantine.Suspicion()
	if suspicion.Cause == "" {
		return nil
	}
	err := w.Save(cluster)
	// Without a controller the node could not rejoin, and its files are best left where they are.
	ready := func() bool { return cluster.InTouch() && w.quarantine.Dispensable() }
	switch {
	case !ready():
		w.leaving.Store(false)
	case !w.leaving.Swap(true):
		w.leavingSince = time.Now()
	case time.Since(w.leavingSince) > leavingNotice:
		// A hand-over takes time, in which another node may have begun to leave.
		if handOver(); ready() {
			suspicion = w.quarantine.Suspicion()
			w.store.GiveUp(suspicion.Cause, len(suspicion.Diverged) > 0)
		}
	}
	return err
}

// Save writes the peers file if it is out of date.
func (w *Watchdog) Save(cluster Membership) error {
	w.saving.Lock()
	defer w.saving.Unlock()
	file := w.saved
	file.Suspicion = w.quarantine.Suspicion()
	file.Positions = w.detector.Positions(func(node keyspace.NodeID) bool { return metastore.Removed(cluster.State(), node) })
	sameSuspicion := file.Suspicion.ForkedAt == w.saved.Suspicion.ForkedAt && slices.Equal(file.Suspicion.Diverged, w.saved.Suspicion.Diverged)
	if sameSuspicion && maps.Equal(file.Positions, w.saved.Positions) {
		return nil
	}
	err := writeJSON(w.store, storage.PeersFile, file)
	if err == nil {
		w.saved = file
	}
	return err
}
