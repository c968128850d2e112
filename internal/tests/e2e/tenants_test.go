//go:build system

package e2e

import (
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
)

func metricLines(t *testing.T, p *process) int {
	t.Helper()
	response, err := http.Get("http://" + p.httpAddress + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	page, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("/metrics: %s, %v", response.Status, err)
	}
	return strings.Count(string(page), "\n")
}

func TestTenThousandTenantsStayCheapAndTheirUsageOutlastsARestart(t *testing.T) {
	t.Parallel()
	const tenants = 10000
	c := startCluster(t, 3)
	kv := c.dial()
	var writers errgroup.Group
	writers.SetLimit(64)
	for _, i := range rand.New(rand.NewPCG(1, 0)).Perm(tenants) {
		writers.Go(func() error {
			_, err := kv.Tenant(fmt.Sprintf("t%05d", i)).Put(t.Context(), "key", []byte("value"))
			return err
		})
	}
	if err := writers.Wait(); err != nil {
		t.Fatal(err)
	}
	for _, node := range c.nodes {
		lines := metricLines(t, node)
		if t.Logf("%s serves %d lines of metrics", node.address, lines); lines > 1000 {
			t.Error("that is too many")
		}
	}
	if hot := decode[struct{ Tenants []struct{} }](c, "hot"); len(hot.Tenants) > 20 {
		t.Errorf("hot names %d tenants", len(hot.Tenants))
	}
	partitions := len(decode[[]struct{}](c, "partition", "list"))
	if t.Logf("%d partitions", partitions); partitions > 6 {
		t.Error("that is too many")
	}

	for _, node := range c.nodes {
		node.stop()
	}
	for _, node := range c.nodes {
		node.start()
	}
	c.awaitHealthy()
	eventually(t, "each tenant has exactly its one write and key", func() bool {
		exact := 0
		for _, u := range decode[[]struct{ Writes, Keys int }](c, "tenant", "usage") {
			if u.Writes == 1 && u.Keys == 1 {
				exact++
			}
		}
		return exact == tenants
	})
	c.ok("put", "--tenant", "one-more", "key", "value") // and so a second page
	eventually(t, "all are listed", func() bool { return len(decode[[]struct{}](c, "tenant", "list")) == tenants+1 })
}

func TestDeletingATenantFreesItsSpace(t *testing.T) {
	t.Parallel()
	const values, valueBytes = 256, 256 << 10
	c := startCluster(t, 1, "--memory", "128MiB")
	tableBytes := func() (sum int64) {
		// Files come and go during the walk.
		_ = filepath.WalkDir(filepath.Join(c.nodes[0].dataDir, "data"), func(path string, entry fs.DirEntry, err error) error {
			if ext := filepath.Ext(path); err == nil && (ext == ".sst" || ext == ".blob") {
				if info, err := entry.Info(); err == nil {
					sum += info.Size()
				}
			}
			return nil
		})
		return sum
	}
	big, random, value := c.dial().Tenant("big"), rand.NewChaCha8([32]byte{}), make([]byte, valueBytes)
	for i := range values {
		_, _ = random.Read(value) // never fails
		if _, err := big.Put(t.Context(), fmt.Sprint(i), value); err != nil {
			t.Fatal(err)
		}
	}
	eventually(t, "most of it is in tables", func() bool { return tableBytes() > values*valueBytes/2 })
	c.ok("tenant", "delete", "big")
	eventually(t, "the space is free", func() bool { return tableBytes() < values*valueBytes/16 })
}
