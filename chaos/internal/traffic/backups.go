package traffic

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/internal/control/backup/archive"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// backupEvery does not divide a round of faults, so backups meet every part of a round.
const backupEvery = 2600 * time.Millisecond

// chainLength is the most files in a chain: a full backup, and the incremental ones after it.
const chainLength = 4

// backups takes one backup after another, through any node, most of them incremental. It records what
// each chain holds as the scans, gets and transactions that would have returned that, so the checks
// judge it like any other reads.
type backups struct {
	*Traffic
	// latest is the chain that the next backup builds on, and restorable the latest of more than one file.
	// Only one backup is taken at a time.
	latest, restorable chain
}

// chain is a full backup and the incremental ones after it, with when the last of them was taken.
type chain struct {
	files        []*archive.File
	began, ended time.Duration
}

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
	taken := chain{began: b.now()}
	if len(b.latest.files) < chainLength {
		taken.files = slices.Clone(b.latest.files)
	}
	file, err := b.download(ctx, taken.files)
	if err != nil {
		return // under faults, one may fail
	}
	taken.ended = b.now()
	records, err := taken.add(file)
	if err != nil {
		b.recordFailure(taken, err)
		return
	}
	if b.latest = taken; len(taken.files) > 1 {
		b.restorable = taken
	}
	var reads []history.Call
	for _, w := range b.transacted {
		for _, txn := range w.newest() {
			reads = append(reads, history.Call{Request: txn, Reply: answerFrom(records[txn.Tenant], txn)})
		}
	}
	for _, tenant := range tenants {
		for _, call := range readsOf(records[tenant]) {
			call.Request.Tenant = tenant
			reads = append(reads, call)
		}
	}
	b.record(history.ViaBackup, taken, reads)
}

// record notes reads as those of a chain's last backup.
func (b *backups) record(via string, of chain, reads []history.Call) {
	number := history.BackupID(b.serial.Add(1))
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, call := range reads {
		call.Via, call.Backup, call.Start, call.End = fmt.Sprintf("%s %d", via, number), number, of.began, of.ended
		call.Reply.Outcome = cmp.Or(call.Reply.Outcome, history.Done)
		b.calls = append(b.calls, call)
	}
}

// recordFailure notes a backup that was reported as taken and yet cannot be read, which no fault excuses.
func (b *backups) recordFailure(of chain, err error) {
	refusal := history.Reply{Outcome: history.Refused, Reason: history.Invalid, Error: "the backup cannot be restored: " + err.Error()}
	b.record(history.ViaBackup, of, []history.Call{{Request: history.Request{Kind: history.Scan}, Reply: refusal}})
}

func (b *backups) download(ctx context.Context, earlier []*archive.File) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	download := archive.Download{Admin: pb.NewAdminClient(b.plain.pick())}
	if len(earlier) > 0 {
		download.Since = earlier[len(earlier)-1]
	}
	var file bytes.Buffer
	_, err := download.To(ctx, &file)
	return file.Bytes(), err
}

// add puts a file at the end of the chain, and returns the records of each tenant that the chain then holds.
func (c *chain) add(data []byte) (map[string][]*pb.BackupRecord, error) {
	file, err := archive.Open(fmt.Sprint("file ", len(c.files)), bytes.NewReader(data), func(archive.Totals) {})
	if err != nil {
		return nil, err
	}
	c.files = append(c.files, file)
	checked, err := archive.Check(c.files, archive.Selection{}, func(archive.Totals) {})
	if err != nil {
		return nil, err
	}
	records, tenant := map[string][]*pb.BackupRecord{}, ""
	for part, err := range checked.Parts() {
		if err != nil {
			return nil, err
		}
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
	// A backup has the keys lane by lane.
	slices.SortFunc(records, func(a, b *pb.BackupRecord) int { return bytes.Compare(a.GetKey(), b.GetKey()) })
	for _, record := range records {
		key, value := string(record.GetKey()), string(record.GetValue())
		if strings.HasPrefix(key, string(history.Counter)+"/") || isSurgeCounter(key) {
			get := history.Request{Workload: history.Counter, Kind: history.Get, Key: key}
			reads = append(reads, history.Call{Request: get, Reply: history.Reply{Found: true, Value: value}})
		} else if i := slices.IndexFunc(backedUp, func(scan history.Request) bool { return scan.Covers(key) }); i >= 0 {
			addScanned(&reads[i].Reply, backedUp[i], key, record.GetValue(), 0)
		}
	}
	return reads
}
