package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/agent"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/node/datadir"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

const (
	maintenanceInterval = 250 * time.Millisecond
	statusTimeout       = 3 * time.Second
)

// memberFiles is what a member keeps in its data directory beside the store.
type memberFiles struct {
	label    *datadir.LabelFile
	former   *datadir.FormerStores
	clock    *datadir.ClockFile
	watchdog *datadir.Watchdog
}

// maintain keeps the member's data directory up to date until ctx ends. It calls stop if most
// members run a version that this node cannot work with.
func (m *member) maintain(ctx context.Context, store *storage.Store, stop func(error), logger *slog.Logger) {
	defer store.Space.SetWaiting(false) // writes that wait for disk space would keep the node from stopping
	handOver := func() {
		ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
		defer cancel()
		m.host.HandOver(ctx)
	}
	for warned := ""; syncx.Sleep(ctx, maintenanceInterval); {
		if err := m.checkMajority(); err != nil {
			stop(err)
		}
		err := errors.Join(agent.MarkDirectory(store, m.version.Build(), m.agent.State()), m.files.label.Update(m.agent.State()),
			m.files.clock.Update(), m.files.watchdog.Check(m.agent, handOver))
		if err == nil {
			err = m.files.former.Prune(m.agent.State(), func(node keyspace.NodeID) bool { return m.clusterWorksWithout(ctx, node) })
		}
		if err != nil && err.Error() != warned {
			warned = err.Error()
			logger.Warn("could not tend the data directory", "error", err)
		}
	}
}

// checkMajority returns an error if most members run a version that this node cannot work with.
// If only a minority does, those members stop instead.
func (m *member) checkMajority() error {
	refused := m.transport.Refused()
	if len(refused) <= len(m.transport.Addresses())/2 {
		return nil
	}
	peer := slices.Min(slices.Collect(maps.Keys(refused)))
	return errors.New(status.Convert(version.Check("this node", m.version.Spoken(), fmt.Sprint("node ", peer), refused[peer])).Message())
}

// clusterWorksWithout reports whether the controller counts a node as dead, and every partition is available all the same.
func (m *member) clusterWorksWithout(ctx context.Context, without keyspace.NodeID) bool {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	status, err := m.admin.Status(ctx, &pb.StatusRequest{})
	return err == nil && status.GetController() != 0 && status.GetUnavailable() == 0 &&
		slices.ContainsFunc(status.GetNodes(), func(node *pb.NodeStatus) bool { return node.GetId() == uint64(without) && node.GetState() == "dead" })
}
