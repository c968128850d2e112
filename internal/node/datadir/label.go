package datadir

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/storage"
)

// label is the content of storage.MemberFile. It holds what a node needs to find its cluster
// again after it has lost its store.
type label struct {
	Cluster keyspace.ClusterID `json:"cluster"`
	Node    keyspace.NodeID    `json:"node"`
	Peers   []string           `json:"peers"`
}

func labelOf(id *peerpb.Identity, state *peerpb.ClusterState) label {
	l := label{Cluster: keyspace.ClusterID(id.GetClusterId()), Node: keyspace.NodeID(id.GetNode())}
	for _, member := range state.GetMembers() {
		if member.GetId() != id.GetNode() && member.GetReplacedBy() == 0 && !metastore.Lost(state, keyspace.NodeID(member.GetId())) {
			l.Peers = append(l.Peers, member.GetAddress())
		}
	}
	return l
}

// readLabel returns the zero label for a directory that has never belonged to a member.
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

// LabelFile keeps a member's label up to date. Only one goroutine may use it at a time.
type LabelFile struct {
	dir   *Dir
	saved label
}

// NewLabelFile returns a LabelFile whose first Update always writes.
func NewLabelFile(dir *Dir) *LabelFile { return &LabelFile{dir: dir} }

// Update rewrites the file if the node's id or its peers' addresses have changed.
func (f *LabelFile) Update(state *peerpb.ClusterState) error {
	l := labelOf(f.dir.Identity.Get(), state)
	if l.Node == f.saved.Node && slices.Equal(l.Peers, f.saved.Peers) {
		return nil
	}
	if err := writeJSON(f.dir.Store, storage.MemberFile, l); err != nil {
		return fmt.Errorf("note the node's peers in %s: %w", f.dir.Path, err)
	}
	f.saved = l
	return nil
}
