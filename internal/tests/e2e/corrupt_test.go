//go:build system

package e2e

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/storage"
)

func stockKey(i int) string { return fmt.Sprintf("stock/%05d", i) }

// stockValue does not compress.
func stockValue(i, sizeBytes int) []byte {
	value := make([]byte, sizeBytes)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(stockKey(i)))).Read(value)
	return value
}

const stockKeys, stockBytes = 200, 4 << 10

func putStock(t *testing.T, tenant client.Tenant) {
	t.Helper()
	var puts errgroup.Group
	for i := range stockKeys {
		puts.Go(func() error {
			_, err := tenant.Put(t.Context(), stockKey(i), stockValue(i, stockBytes))
			return err
		})
	}
	if err := puts.Wait(); err != nil {
		t.Fatal(err)
	}
}

func wantStock(t *testing.T, tenant client.Tenant) {
	t.Helper()
	for i := range stockKeys {
		if item, err := tenant.Get(t.Context(), stockKey(i)); err != nil || !bytes.Equal(item.Value, stockValue(i, stockBytes)) {
			t.Fatalf("%s is lost or changed (%v)", stockKey(i), err)
		}
	}
}

// withStore opens the store of a stopped node, which also flushes its logs to tables.
func withStore(t *testing.T, node *process, use func(*storage.Store)) {
	t.Helper()
	store, err := storage.Open(storage.Options{Dir: node.dataDir, MemoryBytes: 256 << 20})
	if err != nil {
		t.Fatal(err)
	}
	use(store)
	if err := store.Close(); err != nil {
		t.Fatal(err)
	}
}

// rot flips one bit of a value, wherever the files that match a pattern hold it.
func rot(t *testing.T, node *process, pattern string, value []byte) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(node.dataDir, pattern))
	flipped := 0
	for _, path := range paths {
		content, _ := os.ReadFile(path)
		if at := bytes.Index(content, value); at >= 0 {
			content[at] ^= 1
			if err := os.WriteFile(path, content, 0o600); err != nil {
				t.Fatal(err)
			}
			flipped++
		}
	}
	if flipped == 0 {
		t.Fatalf("none of %v holds the value", paths)
	}
}

// wantEvent waits for an event whose subject and reason hold some words.
func (c *cluster) wantEvent(action, words string) {
	c.t.Helper()
	type event struct{ Action, Subject, Reason string }
	eventually(c.t, fmt.Sprintf("a %s event says %q", action, words), func() bool {
		return slices.ContainsFunc(decode[[]event](c, "events"), func(e event) bool {
			return e.Action == action && strings.Contains(e.Subject+": "+e.Reason, words)
		})
	})
}

func hasWreck(node *process) bool {
	_, err := os.Stat(filepath.Join(node.dataDir, "damaged-1"))
	return err == nil
}

// userPartition returns the id of the only one, and the nodes that have it.
func (c *cluster) userPartition() (id string, replicas []uint64) {
	c.t.Helper()
	p := decode[[]struct {
		ID       uint64
		Replicas []uint64
	}](c, "partition", "list")[0]
	return fmt.Sprint(p.ID), p.Replicas
}

func TestACorruptTableIsNeverServedAndItsNodeIsRebuilt(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	victim := c.nodes[0]
	c.start()
	tenant, oldID := c.dial().Tenant(""), c.liveID(victim)
	putStock(t, tenant)
	c.ok("verify") // so that every replica has applied it all
	victim.stop()
	withStore(t, victim, func(*storage.Store) {})
	rot(t, victim, "data/*.sst", stockValue(stockKeys/2, stockBytes)[2000:2032])
	victim.flags = nil // it finds its way back without --join
	victim.start()
	c.awaitHealthy()

	// The node meets the damage as it takes the lead, or else on a read.
	partition, _ := c.userPartition()
	c.kvctl("partition", "lead", partition, fmt.Sprint(oldID))
	wantStock(t, tenant)
	c.wantEvent("corrupt", fmt.Sprintf("node %d: Its store is damaged: data/", oldID))
	eventually(t, "the old id is dropped and its files are deleted", func() bool {
		return len(decode[[]listedNode](c, "node", "list")) == 3 && !hasWreck(victim)
	})
	c.awaitHealthy()
	c.ok("verify")
	if !victim.running() || c.liveID(victim) == oldID {
		t.Fatal("the process did not go on under a new id")
	}
	c.ok("partition", "lead", partition, fmt.Sprint(c.liveID(victim)))
	wantStock(t, tenant)
}

// The write is on two disks, and one of them loses it. If that node voted as its old
// self, it would elect the third, which never had the write.
func TestANodeThatLostTheEndOfItsLogDoesNotVote(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	holder, victim, behind := c.nodes[0], c.nodes[1], c.nodes[2]
	oldID, value := c.liveID(victim), fmt.Sprintf("%x", stockValue(0, 16))
	behind.stop()
	c.ok("put", "melon", value)
	victim.kill()
	holder.kill()
	rot(t, victim, "logs/*.log", []byte(value))

	victim.start()
	behind.start()
	eventually(t, "the node has asked in vain to join", func() bool { return strings.Contains(victim.log(), "waiting to join") })
	if got := c.kvctl("get", "melon", "--timeout=5s"); got.code != 3 {
		t.Fatalf("with no sound majority, get exits with %d: %s%s", got.code, got.stdout, got.stderr)
	}
	if refused := c.kvctl("init", "--endpoints", victim.address, "--timeout=10s"); refused.code == 0 || !hasWreck(victim) {
		t.Fatalf("init gives %+v; the damaged store is kept: %t", refused, hasWreck(victim))
	}

	// Of its endpoints, kvctl asks one that is in the cluster.
	if shown := c.ok("node", "list"); !strings.Contains(shown, behind.address) {
		t.Errorf("the nodes are listed as:\n%s", shown)
	}

	holder.start()
	c.awaitHealthy()
	c.wantEvent("corrupt", fmt.Sprintf("node %d: Its store is damaged: logs/", oldID))
	if got := strings.TrimSpace(c.ok("get", "melon")); got != value {
		t.Errorf("the value is %q, want %q", got, value)
	}
}

func TestTheOnlyCopyIsLeftAsItIs(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	node := c.nodes[0]
	putStock(t, c.dial().Tenant(""))
	node.stop()
	withStore(t, node, func(*storage.Store) {})
	rot(t, node, "data/*.sst", stockValue(stockKeys/2, stockBytes)[2000:2032])
	node.start()
	eventually(t, "the node has stopped", func() bool {
		if got := c.kvctl("get", stockKey(stockKeys/2), "--timeout=2s"); got.code == 0 || got.code == 1 {
			t.Fatalf("a corrupt record was answered for, with exit code %d", got.code)
		}
		return !node.running()
	})
	tables, _ := filepath.Glob(filepath.Join(node.dataDir, "data/*.sst"))
	if node.wait() != 1 || !strings.Contains(node.log(), "Restore a backup") || len(tables) == 0 || hasWreck(node) {
		t.Errorf("the node exited with %d, and left the tables %v", node.wait(), tables)
	}
}

func TestVerifyRebuildsAReplicaThatDiffersFromTheMajority(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	victim, tenant := c.nodes[1], c.dial().Tenant("")
	id := c.liveID(victim)
	putStock(t, tenant)
	c.ok("verify")
	victim.stop()
	withStore(t, victim, func(store *storage.Store) {
		b := store.NewBatch()
		b.Set(keyspace.Encode(keyspace.DefaultTenant, 0, []byte(stockKey(7))), storage.Record{Value: []byte("stray"), Version: 1})
		b.Commit(true)
	})
	victim.start()
	c.awaitHealthy()
	partition, _ := c.userPartition()
	c.ok("partition", "lead", partition, fmt.Sprint(id))

	for range 2 { // a check changes nothing
		if found := c.kvctl("verify"); found.code != 1 || !strings.Contains(found.stdout, fmt.Sprintf("--repair` deletes the one on node %d", id)) {
			t.Fatalf("verify gives %+v", found)
		}
	}
	if found := c.kvctl("verify", "--repair"); found.code != 1 || !strings.Contains(found.stdout, fmt.Sprintf("the one on node %d was removed", id)) {
		t.Fatalf("verify gives %+v", found)
	}
	wantStock(t, tenant)
	c.wantEvent("corrupt", fmt.Sprintf("node %d: Its replica of partition %s differs", id, partition))
	locked{cluster: c}.wantActor(fmt.Sprint("node ", id), "An operator asked for it to be removed", loopback+":")
	eventually(t, "the node has a new replica", func() bool {
		_, replicas := c.userPartition()
		return slices.Contains(replicas, id)
	})
	c.awaitHealthy()
	c.ok("verify")
}
