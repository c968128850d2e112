package consensus

import (
	"errors"
	"io"
	"strings"

	"github.com/hashicorp/raft"
)

var errNoRaftSnapshots = errors.New("snapshots are taken and installed outside raft")

// markers is raft's snapshot store. The only snapshot is the applied state itself,
// so raft starts from there and replays nothing twice. Data never passes through it.
type markers struct{ machine StateMachine }

// marker stands in for a snapshot's content.
type marker struct {
	io.ReadCloser
	meta *raft.SnapshotMeta
}

func (m markers) meta() *raft.SnapshotMeta {
	state := m.machine.State()
	return &raft.SnapshotMeta{
		Version: raft.SnapshotVersionMax, ID: "applied", Index: uint64(state.Applied), Term: uint64(state.AppliedTerm),
		Configuration: configurationOf(state.Replicas), ConfigurationIndex: uint64(state.Applied),
	}
}

func (m markers) List() ([]*raft.SnapshotMeta, error) {
	if m.machine.State().Applied == 0 {
		return nil, nil
	}
	return []*raft.SnapshotMeta{m.meta()}, nil
}

func (m markers) Open(string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	meta := m.meta()
	return meta, marker{io.NopCloser(strings.NewReader("")), meta}, nil
}

func (markers) Create(raft.SnapshotVersion, uint64, uint64, raft.Configuration, uint64, raft.Transport) (raft.SnapshotSink, error) {
	return nil, errNoRaftSnapshots
}
