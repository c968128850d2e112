package traffic

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/internal/rpc/streams"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// backupEvery does not divide a round of faults, so backups meet every part of a round.
const backupEvery = 2600 * time.Millisecond

// backups takes one backup after another, through any node. It records each that succeeds as the
// scans, gets and transactions that would have returned its contents, so the checks judge it like
// any other reads.
type backups struct{ *Traffic }

// backedUp are the ranges in which a backup's contents are checked. Each key in them is put only
// once.
var backedUp = []history.Request{
	{Workload: history.Twin, Kind: history.Scan, Key: "!/", EndKey: "!0"},
	{Workload: history.Set, Kind: history.Scan, Key: "set/", EndKey: "set0"},
	{Workload: history.Sequence, Kind: history.Scan, Key: "surge/", EndKey: "surge0"},
	{Workload: history.Twin, Kind: history.Scan, Key: "~/", EndKey: "~0"},
}

func (b *backups) run(ctx context.Context) {
	b.pace(ctx, backupEvery, 1, func(start func(func())) { start(func() { b.take(ctx) }) })
}

func (*backups) lastReadings() []history.Request { return nil }

func (b *backups) take(ctx context.Context) {
	began := b.now()
	records, err := b.fetch(ctx)
	if err != nil {
		return // under faults, one may fail
	}
	ended, number := b.now(), history.BackupID(b.serial.Add(1))
	reads := map[string][]history.Call{}
	for _, w := range b.transacted {
		for _, txn := range w.newest() {
			reads[txn.Tenant] = append(reads[txn.Tenant], history.Call{Request: txn, Reply: answerFrom(records[txn.Tenant], txn)})
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, tenant := range tenants {
		for _, call := range append(reads[tenant], readsOf(records[tenant])...) {
			call.Via, call.Backup, call.Start, call.End = fmt.Sprintf("backup %d", number), number, began, ended
			call.Request.Tenant, call.Reply.Outcome = tenant, history.Done
			b.calls = append(b.calls, call)
		}
	}
}

// fetch returns the records of each tenant.
func (b *backups) fetch(ctx context.Context) (map[string][]*pb.BackupRecord, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	parts, err := streams.Collect(pb.NewAdminClient(b.plain.pick()).Backup(ctx, &pb.BackupRequest{}))
	if err != nil {
		return nil, err
	}
	records, tenant := map[string][]*pb.BackupRecord{}, ""
	for _, part := range parts {
		if part.GetTenant() != nil {
			tenant = part.GetTenant().GetName()
		}
		records[tenant] = append(records[tenant], part.GetRecords().GetRecords()...)
	}
	return records, nil
}

// answerFrom returns what a transaction of gets finds among some records, which have no versions.
func answerFrom(records []*pb.BackupRecord, txn history.Request) (reply history.Reply) {
	for _, get := range txn.Calls {
		record, found := slicex.Find(records, func(r *pb.BackupRecord) bool { return string(r.GetKey()) == get.Key })
		reply.Results = append(reply.Results, history.Reply{Outcome: history.Done, Found: found, Value: string(record.GetValue())})
	}
	return reply
}

// readsOf returns a scan of each range, and a read of each counter.
func readsOf(records []*pb.BackupRecord) (reads []history.Call) {
	for _, scan := range backedUp {
		reads = append(reads, history.Call{Request: scan})
	}
	// A backup promises no order.
	slices.SortFunc(records, func(a, b *pb.BackupRecord) int { return bytes.Compare(a.GetKey(), b.GetKey()) })
	for _, record := range records {
		key, value := string(record.GetKey()), string(record.GetValue())
		if strings.HasPrefix(key, string(history.Counter)+"/") || strings.HasSuffix(key, "/"+surgeCounter) {
			get := history.Request{Workload: history.Counter, Kind: history.Get, Key: key}
			reads = append(reads, history.Call{Request: get, Reply: history.Reply{Found: true, Value: value}})
		} else if i := slices.IndexFunc(backedUp, func(scan history.Request) bool { return scan.Covers(key) }); i >= 0 {
			addScanned(&reads[i].Reply, backedUp[i], key, record.GetValue(), 0)
		}
	}
	return reads
}
