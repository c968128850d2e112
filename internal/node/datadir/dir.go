// Package datadir looks after a node's data directory: it opens the store, and keeps the
// node's identity and the small files that lie beside the store.
//
// A node whose store is damaged or was rolled back may have lost votes and log entries that it
// promised to keep, so it must never act under its id again. It stops at once, restarts, and
// quarantines the store. It then comes back as any node with an empty disk does: it gets a new
// id, and ordinary membership changes replace the replicas of its former self.
//
// What is inside the store is the business of the storage and partition packages.
package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/storage"
)

// Dir is an open data directory.
type Dir struct {
	Path     string
	Store    *storage.Store
	Identity *Identity
	// Returning is the member that the node used to be, if it has lost its store and is on its
	// way back to that member's cluster. FormerPeers then holds the addresses of the other members.
	Returning   *peerpb.FormerSelf
	FormerPeers []string
}

// Open opens the node's store. If that is damaged, Open quarantines it and creates a new one.
func Open(options storage.Options) (*Dir, error) {
	store, err := storage.Open(options)
	if damage, ok := errors.AsType[*storage.Damage](err); ok {
		if err = quarantine(options, damage); err == nil {
			store, err = storage.Open(options)
		}
	}
	if err != nil {
		return nil, err
	}
	d := &Dir{Path: options.Dir, Store: store}
	if d.Identity, err = loadIdentity(store); err == nil && d.Identity.Get().GetNode() == 0 {
		err = d.findFormerSelf(options)
	}
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return d, nil
}

// quarantine moves a damaged store out of the way. It refuses if the other nodes could not form
// a majority without this one, since the store could then not be rebuilt.
func quarantine(options storage.Options, damage *storage.Damage) error {
	l, err := readLabel(options)
	if err != nil {
		return fmt.Errorf("the store is damaged (%w), and %w", damage, err)
	}
	if len(l.Peers)+1 < placement.MinReplicas {
		return fmt.Errorf("the store in %s is damaged: %w. With fewer than three nodes it cannot be rebuilt, and it is left as it is. "+
			"Copy the directory before anything else. Restore a backup into a new cluster on new directories; or delete only the file %s "+
			"to serve until the damage is met again, and run `kvctl backup` at once",
			options.Dir, damage, filepath.Join(options.Dir, storage.DamageFile))
	}
	if err := storage.Quarantine(options); err != nil {
		return fmt.Errorf("the store is damaged (%w), and could not be set aside: %w", damage, err)
	}
	options.Logger.Error("set a damaged store aside; the node will join under a new id and be rebuilt from its peers", "was_node", l.Node, "cause", damage.Error())
	return nil
}

// findFormerSelf checks whether a new store lies in the directory of a former member. If so, the
// node goes back to that member's cluster, with or without --join.
func (d *Dir) findFormerSelf(options storage.Options) error {
	l, err := readLabel(options)
	if err != nil || len(l.Peers) == 0 {
		return err
	}
	stores, err := formerStoresOf(d.Store, l.Cluster)
	if err != nil {
		return err
	}
	d.Returning = &peerpb.FormerSelf{Node: uint64(l.Node), Cause: "its files are missing"}
	if i := slices.IndexFunc(stores, func(s formerStore) bool { return s.node == l.Node }); i >= 0 {
		d.Returning = stores[i].formerSelf()
	}
	d.Returning.ClusterId, d.FormerPeers = string(l.Cluster), l.Peers
	return nil
}

// readJSON decodes one of the files beside the store, and reports whether it exists.
func readJSON[T any](store *storage.Store, name string, into *T) (found bool, err error) {
	stored, err := store.Dir.Read(name)
	if stored != nil {
		err = json.Unmarshal(stored, into)
	}
	if err != nil {
		return false, fmt.Errorf("cannot read the file %s in the data directory (%w); it is safe to delete", name, err)
	}
	return stored != nil, nil
}

func writeJSON[T any](store *storage.Store, name string, content T) error {
	stored, err := json.Marshal(content)
	if err != nil {
		return err
	}
	return store.Dir.Write(name, append(stored, '\n'))
}
