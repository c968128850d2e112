package traffic

import (
	"context"
	"slices"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/internal/control/backup/archive"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func copyOf(tenant string) string { return "restored-" + tenant }

// finish restores the latest chain that has an incremental backup, each tenant under another name. It then
// reads all banks, sales and groups, and the other keys that a backup is judged by, from the copies. It
// records that as reads of the originals at the time of the chain's last backup, and reports whether all
// of it succeeded.
func (b *backups) finish(ctx context.Context) bool {
	if b.restorable.files == nil {
		return true
	}
	var reads []history.Call
	for _, tenant := range tenants {
		if b.restore(ctx, tenant) != nil {
			return false
		}
		for _, request := range b.readingsOf(tenant) {
			call := history.Call{Request: request}
			call.Request.Tenant = copyOf(tenant)
			if b.clients[0].send(ctx, &call); call.Reply.Outcome != history.Done {
				return false
			}
			request.Tenant, call.Reply.Keys = tenant, slices.DeleteFunc(call.Reply.Keys, isSurgeCounter)
			reads = append(reads, history.Call{Request: request, Reply: withoutVersions(call.Reply)})
		}
	}
	b.record(history.ViaRestore, b.restorable, reads)
	return true
}

// restore replaces what an earlier attempt has left.
func (b *backups) restore(ctx context.Context, tenant string) error {
	all, err := archive.Check(b.restorable.files, archive.Selection{}, func(archive.Totals) {})
	if err != nil || !slices.ContainsFunc(all.Sizes, func(size archive.TenantSize) bool { return size.Name == tenant }) {
		return err
	}
	checked, err := archive.Check(b.restorable.files, archive.Selection{Only: tenant, As: copyOf(tenant)}, func(archive.Totals) {})
	if err != nil {
		return err
	}
	return checked.Restore(ctx, pb.NewAdminClient(b.plain.pick()), archive.RestoreOptions{Replace: true}, func(*pb.RestoreResponse) {})
}

func (b *backups) readingsOf(tenant string) []history.Request {
	readings := slices.Clone(backedUp)
	for _, w := range b.transacted {
		for _, reading := range w.lastReadings() {
			if reading.Tenant == tenant {
				readings = append(readings, reading)
			}
		}
	}
	return readings
}

// withoutVersions drops the versions, which a restore gives anew.
func withoutVersions(reply history.Reply) history.Reply {
	reply.Version = 0
	for i, result := range reply.Results {
		reply.Results[i] = withoutVersions(result)
	}
	return reply
}
