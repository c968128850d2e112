package resp

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/view"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A database of up to smallDatabaseKeys is flushed by one transaction. Purging it would compact the disks of
// all its replicas, and test suites flush all the time.
const smallDatabaseKeys = 500

// databases carries out the commands that go through a whole database, or concern more than one.
type databases struct {
	cluster *admitted
	session *session
	out     *replyWriter
}

// beyondOneView returns how to carry out a command that may concern more than a transaction can hold, or nil
// if it is not such a command.
func (d *databases) beyondOneView(cmd *command.Command, args command.Args) func() wire.Reply {
	switch {
	case cmd.Name == "flushdb":
		return func() wire.Reply { return d.flushTenants(args, d.session.tenant) }
	case cmd.Is(command.Lists):
		return func() wire.Reply { return d.list(cmd, args) }
	case cmd.Name == "copy":
		if to, replace, _ := command.ParseCopy(args, d.session.database); to != d.session.database {
			return func() wire.Reply { return d.copyTo(d.session.owner.Database(to), args[1], args[2], replace) }
		}
	}
	return nil
}

func (d *databases) list(cmd *command.Command, args command.Args) wire.Reply {
	v := view.New(d.cluster.store(), d.cluster.backend().Gateway.Now)
	reply := cmd.Run(command.Env{View: v, Database: d.session.database, Cursors: d.cluster.backend().Runner.Cursors.Of(d.cluster.server.ctx, d.session.tenant)}, args)
	if err := v.Err(); err != nil {
		return readError(err)
	}
	return reply
}

// copyTo reads and then writes, since no transaction spans two tenants.
func (d *databases) copyTo(tenant keyspace.Tenant, from, to []byte, replace bool) wire.Reply {
	records, err := d.cluster.store().Read([][]byte{from})
	if err != nil {
		return readError(err)
	}
	if !records[0].Found {
		return wire.Flag(false)
	}
	put := &peerpb.Op{Kind: pb.Kind_KIND_PUT, Key: to, Value: records[0].Value, ExpireTime: records[0].ExpireTime}
	if !replace {
		put.IfVersion = new(uint64(0))
	}
	_, result := d.cluster.storeOf(tenant).Do([]*peerpb.Op{put})
	if result.Code != pb.Code_CODE_OK && result.Code != pb.Code_CODE_VERSION_MISMATCH {
		return d.out.writeError(result)
	}
	return wire.Flag(result.Code == pb.Code_CODE_OK)
}

func (d *databases) flushAll(args command.Args) wire.Reply {
	tenants := make([]keyspace.Tenant, keyspace.Databases)
	for n := range tenants {
		tenants[n] = d.session.owner.Database(n)
	}
	return d.flushTenants(args, tenants...)
}

func (d *databases) flushTenants(args command.Args, tenants ...keyspace.Tenant) wire.Reply {
	if refusal := command.CheckFlush(args); refusal.Failed() {
		return refusal
	}
	if err := d.cluster.backend().Runner.MayFlush(d.cluster.server.ctx, d.session.owner); err != nil {
		return wire.Error("ERR " + err.Error())
	}
	// All are looked at first, so that an error can mean that nothing was deleted.
	found := make([][][]byte, len(tenants))
	for i, tenant := range tenants {
		var err error
		store := d.cluster.storeOf(tenant)
		store.Cluster = probing{d.cluster}
		if found[i], err = store.List(nil, nil, smallDatabaseKeys+1); err != nil {
			return readError(err)
		}
	}
	begun := false
	defer func() {
		if begun {
			d.cluster.backend().Flushed(d.cluster.server.ctx, upper(args[0]), tenants[0], d.session.actor())
		}
	}()
	for i, keys := range found {
		if len(keys) == 0 {
			continue
		}
		if result := d.empty(tenants[i], keys); result.Code != pb.Code_CODE_OK && begun {
			return d.out.writeError(partlyFlushed)
		} else if result.Code != pb.Code_CODE_OK {
			begun = result.Code == pb.Code_CODE_UNKNOWN
			return d.out.writeError(result)
		}
		begun = true
	}
	return wire.OK
}

// probing leaves scans out of usage, which would otherwise list all of a tenant's databases after one FLUSHALL.
type probing struct{ *admitted }

func (p probing) Scan(ctx context.Context, scan route.Scan) ([]*pb.Entry, *route.Scan, error) {
	scan.Uncounted = true
	return p.admitted.Scan(ctx, scan)
}

var partlyFlushed = operation.Refusal(pb.Code_CODE_UNKNOWN, "some keys may have been deleted")

// empty deletes a tenant's keys, given the first of them.
func (d *databases) empty(tenant keyspace.Tenant, keys [][]byte) *pb.Result {
	if len(keys) > smallDatabaseKeys {
		like := &peerpb.Op{Kind: pb.Kind_KIND_DELETE, Tenant: string(tenant), Key: keys[0]}
		return d.cluster.backend().Gateway.Admit(d.cluster.server.ctx, d.session.client, like, func() *pb.Result {
			if d.cluster.backend().Purge(d.cluster.server.ctx, tenant) != nil {
				return partlyFlushed
			}
			return new(pb.Result)
		})
	}
	deletes := make([]*peerpb.Op, len(keys))
	for i, key := range keys {
		deletes[i] = &peerpb.Op{Kind: pb.Kind_KIND_DELETE, Key: key}
	}
	_, result := d.cluster.storeOf(tenant).Do(deletes)
	return result
}
