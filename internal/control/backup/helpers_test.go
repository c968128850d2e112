package backup_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/control/backup/archive"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// cluster is one that the controller leaves alone.
type cluster struct {
	*testcluster.Cluster
	t  *testing.T
	kv *client.Client
}

func start(t *testing.T, nodes int, opts ...testcluster.Option) cluster {
	t.Helper()
	c := testcluster.Start(t, nodes, append(opts, testcluster.Setting("adaptive", "off"))...)
	return cluster{c, t, c.Client()}
}

func (c cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c cluster) put(tenant, key, value string, options ...client.PutOption) client.Version {
	c.t.Helper()
	version, err := c.kv.Tenant(tenant).Put(c.t.Context(), key, []byte(value), options...)
	c.must(err)
	return version
}

func (c cluster) splitLane(tenant string, lane keyspace.Lane) {
	c.t.Helper()
	c.must(testcluster.Finish(c.Admin().SplitPartition(c.t.Context(), &pb.SplitPartitionRequest{Tenant: tenant, Lane: uint32(lane)})))
}

func (c cluster) hash(tenant string, lanes uint32, shardBy string) {
	c.t.Helper()
	_, err := c.Admin().CreateTenant(c.t.Context(), &pb.CreateTenantRequest{
		Tenant: tenant, Layout: pb.CreateTenantRequest_LAYOUT_HASH, Lanes: lanes, ShardBy: []byte(shardBy),
	})
	c.must(err)
}

func (c cluster) salt(ctx context.Context, tenant, key string) error {
	_, err := c.Admin().SaltKey(ctx, &pb.SaltKeyRequest{Tenant: tenant, Key: []byte(key), Stripes: 3})
	return err
}

func (c cluster) unsalt(ctx context.Context, tenant, key string) error {
	_, err := c.Admin().UnsaltKey(ctx, &pb.UnsaltKeyRequest{Tenant: tenant, Key: []byte(key)})
	return err
}

// add makes single adds, of which all but the first go to stripes if there are any.
func (c cluster) add(tenant, key string, times int) {
	c.t.Helper()
	for range times {
		c.must(c.kv.Tenant(tenant).Add(c.t.Context(), key, 1))
	}
}

// values is some keys, each as tenant:key.
type values map[string]string

// scan reads tenants as a client does, with each key's expiry after its value.
func (c cluster) scan(tenants ...string) values {
	c.t.Helper()
	all := values{}
	for _, tenant := range tenants {
		for item, err := range c.kv.Tenant(tenant).Scan(c.t.Context()) {
			c.must(err)
			if all[tenant+":"+item.Key] = string(item.Value); !item.ExpireTime.IsZero() {
				all[tenant+":"+item.Key] += " until " + item.ExpireTime.Format(time.RFC3339Nano)
			}
		}
	}
	return all
}

// backedUp returns what a backup by way of the first node holds.
func (c cluster) backedUp() values {
	c.t.Helper()
	parts, err := testcluster.Collect(c.AdminAt(0).Backup(c.t.Context(), new(pb.BackupRequest)))
	c.must(err)
	all, tenant := values{}, ""
	for _, part := range parts {
		if part.GetTenant() != nil {
			tenant = part.GetTenant().GetName()
		}
		for _, record := range part.GetRecords().GetRecords() {
			all[fmt.Sprintf("%s:%s", tenant, record.GetKey())] = string(record.GetValue())
		}
	}
	return all
}

// tenants returns the settings and spans that a backup holds.
func (c cluster) tenants() (tenants []*pb.BackupTenant) {
	c.t.Helper()
	parts, err := testcluster.Collect(c.Admin().Backup(c.t.Context(), new(pb.BackupRequest)))
	c.must(err)
	for _, part := range parts {
		if part.GetTenant() != nil {
			tenants = append(tenants, part.GetTenant())
		}
	}
	return tenants
}

func (c cluster) download(only string) ([]byte, error) {
	var file bytes.Buffer
	_, err := archive.Download{Admin: c.Admin(), Only: only}.To(c.t.Context(), &file)
	return file.Bytes(), err
}

// since takes an incremental backup of everything.
func (c cluster) since(base []byte) ([]byte, archive.Saved) {
	c.t.Helper()
	file, saved, err := c.onlySince("", base)
	c.must(err)
	return file, saved
}

func (c cluster) onlySince(only string, base []byte) ([]byte, archive.Saved, error) {
	c.t.Helper()
	opened, err := archive.Open("base", bytes.NewReader(base), func(archive.Totals) {})
	c.must(err)
	var file bytes.Buffer
	saved, err := archive.Download{Admin: c.Admin(), Only: only, Since: opened}.To(c.t.Context(), &file)
	return file.Bytes(), saved, err
}

func (c cluster) restore(file io.ReaderAt, only string, replace bool) (notes []string, err error) {
	return c.restoreChain(archive.Selection{Only: only}, archive.RestoreOptions{Replace: replace}, file)
}

func (c cluster) restoreChain(selection archive.Selection, options archive.RestoreOptions, files ...io.ReaderAt) (notes []string, err error) {
	chain := make([]*archive.File, len(files))
	for i, file := range files {
		if chain[i], err = archive.Open(fmt.Sprint("file ", i), file, func(archive.Totals) {}); err != nil {
			return nil, err
		}
	}
	checked, err := archive.Check(chain, selection, func(archive.Totals) {})
	if err != nil {
		return nil, err
	}
	err = checked.Restore(c.t.Context(), c.Admin(), options, func(r *pb.RestoreResponse) { notes = append(notes, r.GetNotes()...) })
	return notes, err
}

// failsLate is a file that can be read once, and then only up to an offset.
type failsLate struct {
	data   []byte
	at     int64
	passes int
}

func (f *failsLate) ReadAt(p []byte, offset int64) (int, error) {
	if offset == 0 {
		f.passes++
	}
	if f.passes > 1 && offset > f.at {
		return 0, errors.New("the disk was pulled")
	}
	return bytes.NewReader(f.data).ReadAt(p, offset)
}
