package partition

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
)

func (c *changer) proposeClear(ctx context.Context, state *fsm.State, tenant string) (keyspace.Index, error) {
	if err := operation.CheckTenant(tenant); err != nil {
		return 0, refusedError(err.Error())
	}
	entry := &peerpb.Clear{Tenant: tenant, Epoch: uint64(state.Epoch)}
	return c.proposer.proposeChange(ctx, &peerpb.Command{Change: &peerpb.Command_Clear{Clear: entry}})
}

func (a *applier) clear(entry *peerpb.Clear) error {
	cleared, err := a.machine.Clear(entry)
	if err != nil {
		return refusedError(err.Error())
	}
	if cleared.Empty() {
		return nil
	}
	a.group.Heartbeats.SendNow() // the followers have space to free too
	a.commit(false)
	a.sizes.Cleared() // after the commit, so that a count that has seen this lacks the keys
	a.loops.Go(func() { a.config.Store.Reclaim(a.ctx, cleared) })
	return nil
}
