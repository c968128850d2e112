package backup

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/plain"
	"github.com/heatsink-kv/heatsink/placement/reason"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A backup or a restore that fails midway leaves an event too, since keys have been read or written.

func describeAmount(tenants, keys, bytes uint64) string {
	return fmt.Sprintf("%s (%s) of %s", english.Plural(int(keys), "key", ""), humanize.IBytes(bytes), english.Plural(int(tenants), "tenant", ""))
}

func describeTime(header *pb.BackupHeader) string {
	return header.GetTime().AsTime().Format(time.RFC3339)
}

func backupEvent(only keyspace.Tenant, header *pb.BackupHeader, sent *pb.BackupEnd, finished bool) metastore.Event {
	amount := describeAmount(sent.GetTenants(), sent.GetKeys(), sent.GetBytes())
	if !finished {
		return metastore.TenantEvent("backup", only, reason.Format("An operator began a backup, which stopped after %s.", amount))
	}
	return metastore.TenantEvent("backup", only, reason.Format("An operator backed up %s, as of %s.", amount, describeTime(header)))
}

func (r *restore) event(finished bool) metastore.Event {
	header := r.begin.GetHeader()
	amount := describeAmount(r.tenants.count, r.loader.keys.Load(), r.loader.bytes.Load())
	source := fmt.Sprintf("a backup of cluster %s as of %s", plain.Text(fmt.Sprintf("%.64s", header.GetClusterId())), describeTime(header))
	if r.begin.GetReplace() {
		source += ", in place of any keys that were there"
	}
	if !finished {
		return metastore.TenantEvent("restore", r.tenants.owner, reason.Format("An operator began to restore %s. It stopped after %s.", source, amount))
	}
	return metastore.TenantEvent("restore", r.tenants.owner, reason.Format("An operator restored %s from %s.", amount, source))
}

// tenantTally is what a restore's event says of its tenants.
type tenantTally struct {
	count uint64
	// owner is the only tenant, or the one that all belong to. It is empty if there is no such tenant.
	owner keyspace.Tenant
}

func (t *tenantTally) add(tenant keyspace.Tenant) {
	was, _ := t.owner.Owner()
	switch is, _ := tenant.Owner(); {
	case t.count == 0:
		t.owner = tenant
	case is == was:
		t.owner = is
	default:
		t.owner = ""
	}
	t.count++
}
