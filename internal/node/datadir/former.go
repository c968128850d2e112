package datadir

import (
	"encoding/json"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/storage"
)

// formerStore is a quarantined store, with the id that the node had when it used that store.
type formerStore struct {
	storage.Quarantined
	node keyspace.NodeID
}

// formerStoresOf returns the quarantined stores that are known to be from a cluster. It leaves
// out all others, so they are never deleted.
func formerStoresOf(store *storage.Store, cluster keyspace.ClusterID) (ours []formerStore, err error) {
	all, err := store.Dir.ListQuarantined()
	for _, s := range all {
		var l label
		if json.Unmarshal(s.Label, &l) == nil && l.Cluster == cluster {
			ours = append(ours, formerStore{s, l.Node})
		}
	}
	return ours, err
}

// kept reports whether the store may hold writes that the cluster has lost.
func (s formerStore) kept(state *peerpb.ClusterState) bool {
	return s.Keep || metastore.Lost(state, s.node)
}

func (s formerStore) formerSelf() *peerpb.FormerSelf {
	former := &peerpb.FormerSelf{Node: uint64(s.node), Cause: s.Cause}
	if s.Keep {
		former.KeptIn = s.Dir.Path
	}
	return former
}

// FormerStores tracks the quarantined stores in a member's directory, and deletes each one when
// the cluster no longer needs it. List is safe to call while one goroutine calls Prune.
type FormerStores struct {
	store  *storage.Store
	logger *slog.Logger
	stores atomic.Pointer[[]formerStore]
}

// OpenFormerStores finds the quarantined stores that are from a cluster.
func OpenFormerStores(store *storage.Store, cluster keyspace.ClusterID, logger *slog.Logger) (*FormerStores, error) {
	f := &FormerStores{store: store, logger: logger}
	stores, err := formerStoresOf(store, cluster)
	f.stores.Store(&stores)
	return f, err
}

// List describes the members that the stores belonged to.
func (f *FormerStores) List() []*peerpb.FormerSelf {
	return slicex.Map(*f.stores.Load(), formerStore.formerSelf)
}

// Prune deletes at most one store. A store goes once its node has been removed from the cluster,
// which the controller does only after it has replaced all of that node's replicas. If the new
// replicas need the space, it goes as soon as worksWithout says that every partition has a
// majority without that node. Prune never deletes a store that is to be kept; it only
// forgets that one after an operator has moved or deleted it.
func (f *FormerStores) Prune(state *peerpb.ClusterState, worksWithout func(keyspace.NodeID) bool) error {
	stores := *f.stores.Load()
	i := slices.IndexFunc(stores, func(s formerStore) bool {
		if s.kept(state) {
			return s.Gone()
		}
		return metastore.Removed(state, s.node) || f.needsSpaceOf(s) && worksWithout(s.node)
	})
	if i < 0 {
		return nil
	}
	if !stores[i].kept(state) {
		if err := stores[i].Delete(); err != nil {
			return err
		}
		f.logger.Info("deleted a damaged store, whose data the peers hold", "dir", stores[i].Dir.Path)
	}
	f.stores.Store(new(slices.Delete(slices.Clone(stores), i, i+1)))
	return nil
}

// needsSpaceOf reports whether a second copy of a store would leave the disk too full to be given replicas.
func (f *FormerStores) needsSpaceOf(s formerStore) bool {
	disk, err := f.store.Space.Usage()
	return err == nil && disk.FreeBytes < s.SizeBytes+max(disk.TotalBytes/4, 2*f.store.Space.ReserveBytes())
}
