package partition

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
)

// ClearsMany reports whether one Clear may name several tenants. Before protocol 2 is active, a leader may
// run a build that would clear only the first.
func (h *Host) ClearsMany() bool { return h.config.Version.Protocol() >= version.CheapSteps }

func (c *changer) proposeClear(ctx context.Context, state *fsm.State, request *peerpb.Clear) (keyspace.Index, error) {
	entry := &peerpb.Clear{Tenant: request.GetTenant(), MoreTenants: request.GetMoreTenants(), Epoch: uint64(state.Epoch)}
	if len(entry.MoreTenants) > 0 && c.config.Version.Protocol() < version.CheapSteps {
		return 0, refuse("node %d has not yet learnt that protocol %d is active", c.config.Node, version.CheapSteps)
	}
	for _, tenant := range append([]string{entry.Tenant}, entry.MoreTenants...) {
		if err := operation.CheckTenant(tenant); err != nil {
			return 0, refusedError(err.Error())
		}
		c.locks.refusePrepares(keyspace.Tenant(tenant))
	}
	return c.proposer.proposeChange(ctx, &peerpb.Command{Change: &peerpb.Command_Clear{Clear: entry}})
}

func (a *applier) clear(entry *peerpb.Clear) error {
	cleared, err := a.machine.Clear(entry)
	if err != nil {
		return refusedError(err.Error())
	}
	if len(cleared) == 0 {
		return nil
	}
	a.group.Heartbeats.SendNow() // the followers have space to free too
	a.feedCleared(cleared)
	a.commit(false)
	a.sizes.Cleared() // after the commit, so that a count that has seen this lacks the keys
	for _, r := range cleared {
		a.reclaimer.add(r)
	}
	return nil
}
