package node

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

const statusTimeout = 3 * time.Second

// past is what the node keeps of its former selves, and for its next.
type past struct {
	// returning is set from the start, if the node is on its way back to a cluster.
	returning *peerpb.FormerSelf
	// label is the one on disk. Once the node is a member, upkeep owns it and wrecks.
	label  label
	wrecks atomic.Pointer[[]wreck]
}

// wreck is the store of a former self.
type wreck struct {
	storage.Wreck
	node keyspace.NodeID
}

// wrecksOf leaves out those that are not surely of this cluster, so they are never deleted.
func wrecksOf(store *storage.Store, cluster keyspace.ClusterID) (ours []wreck, err error) {
	all, err := store.Wrecks()
	for _, w := range all {
		var l label
		if json.Unmarshal(w.Label, &l) == nil && l.Cluster == cluster {
			ours = append(ours, wreck{w, l.Node})
		}
	}
	return ours, err
}

// openPast labels the directory before the member can take a replica.
func (n *Node) openPast(state *peerpb.ClusterState) error {
	if err := n.relabel(state); err != nil {
		return err
	}
	wrecks, err := wrecksOf(n.store, n.past.label.Cluster)
	n.past.wrecks.Store(&wrecks)
	return err
}

func (n *Node) relabel(state *peerpb.ClusterState) error {
	l := labelOf(n.identity.get(), state)
	if l.Node == n.past.label.Node && slices.Equal(l.Peers, n.past.label.Peers) {
		return nil
	}
	stored, err := json.Marshal(l)
	if err == nil {
		err = n.store.WriteFile(storage.MemberFile, append(stored, '\n'))
	}
	if err != nil {
		return fmt.Errorf("note the node's peers in %s: %w", n.config.DataDir, err)
	}
	n.past.label = l
	return nil
}

func (n *Node) formerSelves() (selves []*peerpb.FormerSelf) {
	for _, w := range *n.past.wrecks.Load() {
		selves = append(selves, w.formerSelf())
	}
	return selves
}

func (w wreck) formerSelf() *peerpb.FormerSelf {
	former := &peerpb.FormerSelf{Node: uint64(w.node), Cause: w.Cause}
	if w.Keep {
		former.KeptIn = w.Dir
	}
	return former
}

// clearWrecks deletes a damaged store once its node has been dropped, which the
// controller does only when every replica that it had has been replaced. If the new
// replicas need its space, it goes as soon as every partition has a majority without it.
// One that is to be kept is only forgotten, once an operator has moved or deleted it.
func (n *Node) clearWrecks(m *member) error {
	wrecks := *n.past.wrecks.Load()
	i := slices.IndexFunc(wrecks, func(w wreck) bool {
		if w.Keep {
			return n.store.WreckGone(w.Wreck)
		}
		return metastore.Removed(m.agent.State(), w.node) || n.crowds(w) && n.allPartitionsWork(m, w.node)
	})
	if i < 0 {
		return nil
	}
	if !wrecks[i].Keep {
		if err := n.store.DeleteWreck(wrecks[i].Wreck); err != nil {
			return err
		}
		n.config.Logger.Info("deleted a damaged store, whose data the peers hold", "dir", wrecks[i].Dir)
	}
	n.past.wrecks.Store(new(slices.Delete(slices.Clone(wrecks), i, i+1)))
	return nil
}

// crowds reports whether a second copy of a wreck would leave the disk too full to be given replicas.
func (n *Node) crowds(w wreck) bool {
	disk, err := n.store.Disk()
	return err == nil && disk.FreeBytes < w.SizeBytes+max(disk.TotalBytes/4, 2*n.store.ReserveBytes())
}

func (n *Node) allPartitionsWork(m *member, without keyspace.NodeID) bool {
	ctx, cancel := context.WithTimeout(n.serving, statusTimeout)
	defer cancel()
	status, err := m.admin.Status(ctx, &pb.StatusRequest{})
	return err == nil && status.GetController() != 0 && status.GetUnavailable() == 0 &&
		slices.ContainsFunc(status.GetNodes(), func(node *pb.NodeStatus) bool { return node.GetId() == uint64(without) && node.GetState() == "dead" })
}
