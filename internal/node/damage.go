package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/control"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/storage"
)

// A node whose store is damaged may have lost votes and entries that it promised to
// keep, so it must never again act under its id. It stops on the spot and starts over,
// sets the store aside, and comes back as any node with an empty disk does: under a
// new id, with its old self's replicas replaced by ordinary changes of membership.

// label is what the node needs to find its way back without its store.
type label struct {
	Cluster keyspace.ClusterID `json:"cluster"`
	Node    keyspace.NodeID    `json:"node"`
	Peers   []string           `json:"peers"`
}

func labelOf(id *peerpb.Identity, state *peerpb.ClusterState) label {
	l := label{Cluster: keyspace.ClusterID(id.GetClusterId()), Node: keyspace.NodeID(id.GetNode())}
	for _, member := range state.GetMembers() {
		if member.GetId() != id.GetNode() && member.GetReplacedBy() == 0 {
			l.Peers = append(l.Peers, member.GetAddress())
		}
	}
	return l
}

// readLabel returns the zero label for a directory that has never been a member's.
func readLabel(options storage.Options) (l label, err error) {
	stored, err := storage.ReadLabel(options)
	if stored != nil {
		err = json.Unmarshal(stored, &l)
	}
	if err != nil {
		return l, fmt.Errorf("%s no longer says which cluster it belongs to (%w); keep it as it is, and start with a new --data-dir and --join", options.Dir, err)
	}
	return l, nil
}

// openStore opens the node's store or, if that is damaged, a new one in its place.
func (n *Node) openStore() (store *storage.Store, err error) {
	config := n.config
	options := storage.Options{
		Dir: config.DataDir, FS: config.Seams.FS, MemoryBytes: config.MemoryBytes, MaxDiskBytes: config.MaxDiskBytes, Logger: config.Logger, Fatal: config.Seams.Fatal,
	}
	if options.Fatal == nil {
		options.Fatal = n.diskFailed
	}
	store, err = storage.Open(options)
	if damage := (*storage.Damage)(nil); errors.As(err, &damage) {
		if err = n.setAside(options, damage); err == nil {
			store, err = storage.Open(options)
		}
	}
	if err != nil {
		return nil, err
	}
	if err := n.recallFormerSelf(store, options); err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return store, nil
}

// diskFailed does not return, so whoever met the failure never gets to use what it read.
func (n *Node) diskFailed(err error) {
	if errors.As(err, new(*storage.Damage)) && n.config.Restart != nil {
		n.config.Logger.Error("the store cannot be trusted, so this node starts over", "dir", n.config.DataDir, "error", err)
		err = errors.Join(err, n.config.Restart())
	}
	n.config.Logger.Error("the disk failed, so this node stops", "dir", n.config.DataDir, "error", err)
	os.Exit(1)
}

// setAside leaves the store in place if the others could form no majority without it.
func (n *Node) setAside(options storage.Options, damage *storage.Damage) error {
	l, err := readLabel(options)
	if err != nil {
		return fmt.Errorf("the store is damaged (%w), and %w", damage, err)
	}
	if len(l.Peers)+1 < control.ReplicasWanted {
		return fmt.Errorf("the store in %s is damaged: %w. With fewer than three nodes it cannot be rebuilt, and it is left as it is. "+
			"Copy the directory before anything else. Restore a backup into a new cluster on new directories; or delete only the file %s "+
			"to serve until the damage is met again, and run `kvctl backup` at once",
			options.Dir, damage, filepath.Join(options.Dir, storage.DamageFile))
	}
	if err := storage.SetAside(options); err != nil {
		return fmt.Errorf("the store is damaged (%w), and could not be set aside: %w", damage, err)
	}
	n.config.Logger.Error("set a damaged store aside; the node will join under a new id and be rebuilt from its peers", "was_node", l.Node, "cause", damage.Error())
	return nil
}

// recallFormerSelf sends a new store in a member's directory back to that member's
// cluster, with or without --join.
func (n *Node) recallFormerSelf(store *storage.Store, options storage.Options) error {
	id, err := loadIdentity(store)
	if err != nil || id.get().GetNode() != 0 {
		return err
	}
	l, err := readLabel(options)
	if err != nil || len(l.Peers) == 0 {
		return err
	}
	wrecks, err := wrecksOf(store, l.Cluster)
	if err != nil {
		return err
	}
	n.past.returning = &peerpb.FormerSelf{ClusterId: string(l.Cluster), Node: uint64(l.Node), Cause: "its files are missing"}
	if i := slices.IndexFunc(wrecks, func(w wreck) bool { return w.node == l.Node }); i >= 0 {
		n.past.returning = wrecks[i].formerSelf()
		n.past.returning.ClusterId = string(l.Cluster)
	}
	n.config.Join = slices.Compact(slices.Sorted(slices.Values(slices.Concat(n.config.Join, l.Peers))))
	return nil
}
