package node

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/purge"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/work"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// startRESP starts a member's part in the Redis protocol. Even without a port of its own, it runs the
// scripts that other nodes' clients send for the keys that it leads.
func (n *Node) startRESP(m *member) {
	guard, flushes := purge.Guard{Records: metastore.New(m.router), Local: m.agent.State}, &purge.FlushLog{Store: m.agent.Record}
	m.jobs = work.New(work.Config{
		Node: m.id, Gateway: m.gateway.Work(), Router: m.router, Peers: m.transport.Addresses, MemoryBytes: n.config.MemoryBytes, Counts: &n.respCounts,
		CheckUnprotected: guard.Check,
	})
	m.gateway.Work().Serve(m.jobs.Receive)
	if n.resp == nil {
		return
	}
	n.resp.Bind(resp.Backend{
		Gateway: m.gateway, Runner: m.jobs,
		Purge: func(ctx context.Context, tenant keyspace.Tenant) error {
			return purge.Job{Router: m.router, Tenant: tenant}.Run(ctx)
		},
		Flushed: func(ctx context.Context, command string, tenant keyspace.Tenant, actor string) {
			flushes.Record(ctx, purge.Flush{Command: command, Tenant: tenant}, actor)
		},
	})
}

// RESPAddress returns where the node takes Redis clients, or is empty.
func (n *Node) RESPAddress() string {
	if n.respPort == nil {
		return ""
	}
	return n.respPort.Addr().String()
}
