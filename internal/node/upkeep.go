package node

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control"
	"github.com/heatsink-kv/heatsink/internal/version"
)

const upkeepInterval = 250 * time.Millisecond

// upkeep lasts while a member serves.
func (n *Node) upkeep(m *member, clock *clockKeeper) {
	defer n.store.StopWaiting()
	for complaint := ""; n.pause(upkeepInterval); {
		if err := checkMajority(m); err != nil {
			n.stop(err)
		}
		err := errors.Join(control.MarkDirectory(n.store, n.config.build(), m.agent.State()), n.relabel(m.agent.State()), clock.tend(), m.trust.tend(n.serving, m))
		if err == nil {
			err = n.clearWrecks(m)
		}
		if err != nil && err.Error() != complaint {
			complaint = err.Error()
			n.config.Logger.Warn("could not tend the data directory", "error", err)
		}
	}
}

// checkMajority returns an error if most members run a version that this node cannot
// work with. If only a few do, it is they that stop.
func checkMajority(m *member) error {
	refused := m.transport.Refused()
	if len(refused) <= len(m.transport.Addresses())/2 {
		return nil
	}
	peer := slices.Min(slices.Collect(maps.Keys(refused)))
	return errors.New(status.Convert(version.Check("this node", m.version.Spoken(), fmt.Sprint("node ", peer), refused[peer])).Message())
}
