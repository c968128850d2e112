package node

import (
	"context"
	"encoding/json"
	"fmt"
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
	// What the node learns of its peers is saved at once, but under steady load only this often.
	// That is the most that a crash takes from its memory of them.
	peersSaveInterval, peersSaveBurst = time.Second, 20
	// leavingNotice is how long the peers are told that the node is about to give up its store,
	// so that two never do at once.
	leavingNotice = time.Second
)

// peersFile is the content of storage.PeersFile. An operator who means to go back to old copies
// of all data directories deletes that file, so it holds all that would stand in the way.
type peersFile struct {
	Cluster   keyspace.ClusterID  `json:"cluster"`
	Node      keyspace.NodeID     `json:"node"`
	Positions rollback.Positions  `json:"positions"`
	Suspicion partition.Suspicion `json:"suspicion"`
}

// trust decides whether a member can go on with its store. One that was rolled back, or that holds
// a replica which differs from the others, is given up as a damaged one is, as soon as the cluster
// can do without the node.
type trust struct {
	store    *storage.Store
	detector *rollback.Detector
	// quarantine is set before the node serves or has peers.
	quarantine *partition.Quarantine
	leaving    atomic.Bool
	// inspecting keeps a pulse from admitting a rollback before the replicas have been stopped.
	inspecting sync.RWMutex

	leavingSince time.Time // it belongs to upkeep

	saving sync.Mutex
	saved  peersFile
}

func openTrust(store *storage.Store, cluster keyspace.ClusterID, node keyspace.NodeID) (*trust, error) {
	t := &trust{store: store}
	stored, err := store.ReadFile(storage.PeersFile)
	if stored != nil {
		err = json.Unmarshal(stored, &t.saved)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the file %s in the data directory (%w); it is safe to delete", storage.PeersFile, err)
	}
	if t.saved.Cluster != cluster || t.saved.Node != node { // it is left from a former self
		t.saved = peersFile{Cluster: cluster, Node: node}
	}
	applied, _ := partition.LatestTime(store)
	t.detector, err = rollback.Open(store, applied, t.saved.Positions)
	return t, err
}

// Stamp implements transport.Inspector.
func (t *trust) Stamp(to keyspace.NodeID, frame *peerpb.Frame) {
	t.inspecting.RLock()
	defer t.inspecting.RUnlock()
	if t.detector.Stamp(to, frame); frame.Pulse != nil && t.quarantine.Suspicion().Cause != "" {
		frame.Pulse.Quarantine = &peerpb.Quarantine{Leaving: t.leaving.Load()}
		running, _ := t.quarantine.Replicas()
		for _, id := range running {
			frame.Pulse.Quarantine.Running = append(frame.Pulse.Quarantine.Running, uint64(id))
		}
	}
}

// Inspect implements transport.Inspector.
func (t *trust) Inspect(from keyspace.NodeID, frame *peerpb.Frame) {
	if frame.Pulse != nil {
		t.inspecting.Lock()
		defer t.inspecting.Unlock()
	}
	if forkedAt := t.detector.Inspect(from, frame); forkedAt != 0 {
		t.quarantine.RolledBack(from, forkedAt)
	}
}

// rememberPeers keeps the positions on disk current, until the context ends.
func (t *trust) rememberPeers(ctx context.Context, m *member) {
	for saves := rate.NewLimiter(rate.Every(peersSaveInterval), peersSaveBurst); saves.Wait(ctx) == nil; {
		select {
		case <-t.detector.Changed():
			_ = t.save(m) // upkeep complains of a directory that cannot be written to
		case <-ctx.Done():
		}
	}
}

// tend stores any suspicion, and gives the store up when it is time. It then does not return.
func (t *trust) tend(ctx context.Context, m *member) error {
	suspicion := t.quarantine.Suspicion()
	if suspicion.Cause == "" {
		return nil
	}
	err := t.save(m)
	// Without a controller the node could not rejoin, and its files are best left where they are.
	ready := func() bool { return m.agent.InTouch() && t.quarantine.Dispensable() }
	switch {
	case !ready():
		t.leaving.Store(false)
	case !t.leaving.Swap(true):
		t.leavingSince = time.Now()
	case time.Since(t.leavingSince) > leavingNotice:
		ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
		defer cancel()
		// A hand-over takes time, in which another node may have begun to leave.
		if m.host.HandOver(ctx); ready() {
			suspicion = t.quarantine.Suspicion()
			t.store.GiveUp(suspicion.Cause, len(suspicion.Diverged) > 0)
		}
	}
	return err
}

// save writes the file if it is out of date.
func (t *trust) save(m *member) error {
	t.saving.Lock()
	defer t.saving.Unlock()
	file := t.saved
	file.Suspicion = t.quarantine.Suspicion()
	file.Positions = t.detector.Positions(func(node keyspace.NodeID) bool { return metastore.Removed(m.agent.State(), node) })
	sameSuspicion := file.Suspicion.ForkedAt == t.saved.Suspicion.ForkedAt && slices.Equal(file.Suspicion.Diverged, t.saved.Suspicion.Diverged)
	if sameSuspicion && maps.Equal(file.Positions, t.saved.Positions) {
		return nil
	}
	stored, err := json.Marshal(file)
	if err == nil {
		err = t.store.WriteFile(storage.PeersFile, append(stored, '\n'))
	}
	if err == nil {
		t.saved = file
	}
	return err
}
