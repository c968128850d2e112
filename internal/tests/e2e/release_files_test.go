//go:build system

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/storage"
)

// fixtureDir has files that the release wrote. Its README says how.
const fixtureDir = "testdata/release"

// holdings is what a user can see of a cluster's contents, in the fields that the release printed.
type holdings struct {
	// Keys are by tenant.
	Keys     map[string][]heldKey
	Tenants  []heldTenant
	Limits   []heldLimit
	Salts    []heldSalt
	CoolDown string
}

type heldKey struct {
	Key         string `json:"key,omitempty"`
	KeyBase64   string `json:"key_base64,omitempty"`
	Value       string `json:"value,omitempty"`
	ValueBase64 string `json:"value_base64,omitempty"`
	Version     uint64 `json:"version"`
	ExpireTime  string `json:"expire_time,omitempty"`
}

type heldTenant struct {
	Tenant, Layout string
	Lanes          int
	Isolated       bool
}

type heldLimit struct {
	Tenant       string  `json:"tenant"`
	Prefix       string  `json:"prefix,omitempty"`
	OpsPerS      float64 `json:"ops_per_s"`
	StorageBytes uint64  `json:"storage_bytes"`
}

type heldSalt struct {
	Tenant, Key, State string
	Stripes            int
}

// fixtureTenants leaves out the tenant "brief", whose one key expires moments after it is written.
var fixtureTenants = []string{"default", "deleted", "hashed", "vip"}

func (c *cluster) holdings() holdings {
	c.t.Helper()
	held := holdings{Keys: map[string][]heldKey{}, Limits: decode[[]heldLimit](c, "limit", "list")}
	slices.SortFunc(held.Limits, func(a, b heldLimit) int { return strings.Compare(a.Tenant, b.Tenant) })
	for _, tenant := range fixtureTenants {
		held.Keys[tenant] = decode[[]heldKey](c, "scan", "--tenant", tenant)
	}
	held.Tenants = slices.DeleteFunc(decode[[]heldTenant](c, "tenant", "list"), func(listed heldTenant) bool { return len(held.Keys[listed.Tenant]) == 0 })
	for _, partition := range decode[[]struct{ Salts []heldSalt }](c, "partition", "list") {
		held.Salts = append(held.Salts, partition.Salts...)
	}
	type setting struct{ Name, Value string }
	for _, listed := range decode[[]setting](c, "config", "list") {
		if listed.Name == "cool-down" {
			held.CoolDown = listed.Value
		}
	}
	return held
}

// releasedHoldings returns what the release said that a fixture holds.
func releasedHoldings(t *testing.T, name string) (held holdings) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(fixtureDir, name+".json"))
	if err == nil {
		err = json.Unmarshal(text, &held)
	}
	if err != nil {
		t.Fatal(err)
	}
	return held
}

// awaitHoldings waits, because the lists of tenants and salts are made from the nodes' reports.
func (c *cluster) awaitHoldings(want holdings, relevant func(holdings) holdings) {
	c.t.Helper()
	got, want := relevant(c.holdings()), relevant(want)
	defer func() {
		if c.t.Failed() {
			c.t.Logf("the cluster holds\n%+v\nand the release held\n%+v", got, want)
		}
	}()
	if !reflect.DeepEqual(got.Keys, want.Keys) {
		c.t.Fatal("the keys differ")
	}
	eventually(c.t, "the cluster holds what the release did", func() bool {
		got = relevant(c.holdings())
		return reflect.DeepEqual(got, want)
	})
}

// loneNodeOn returns a cluster of one, not yet started, whose data directory is a copy of a fixture.
func loneNodeOn(t *testing.T, fixture string) *cluster {
	t.Helper()
	node := newProcess(t)
	if err := unzip(filepath.Join(fixtureDir, fixture+".zip"), node.dataDir); err != nil {
		t.Fatal(err)
	}
	return &cluster{t: t, nodes: []*process{node}}
}

func TestReleasedDataDirectoriesOpenWhole(t *testing.T) {
	t.Parallel()
	for _, fixture := range []string{"stopped", "killed"} {
		t.Run(fixture, func(t *testing.T) {
			t.Parallel()
			c, want := loneNodeOn(t, fixture), releasedHoldings(t, fixture)
			node := c.nodes[0]
			for range 2 { // the second start reads what the first made of the directory
				node.start()
				c.awaitHealthy()
				c.awaitHoldings(want, func(all holdings) holdings { return all })
				eventually(t, "a key whose time is up is gone", func() bool { return c.kvctl("get", "--tenant", "brief", "k").code == 1 })
				c.awaitActiveVersion(2)
				c.ok("verify")
				node.kill()
			}
			node.start()
			c.awaitHealthy()
			c.wantWritable(want.Keys["default"])
		})
	}
}

// wantWritable overwrites keys on the condition of the versions that they are thought to have.
func (c *cluster) wantWritable(keys []heldKey) {
	c.t.Helper()
	for _, key := range keys {
		if strings.HasPrefix(key.Key, "plain/") {
			if put := decode[heldKey](c, "put", key.Key, "new", "--if-version", fmt.Sprint(key.Version)); put.Version <= key.Version {
				c.t.Errorf("%s went from version %d to %d", key.Key, key.Version, put.Version)
			}
		}
	}
}

// Otherwise the test above would not show that this build applies the release's log entries.
func TestTheKilledDirectoryHasWritesThatAreOnlyInItsLog(t *testing.T) {
	t.Parallel()
	if !slices.ContainsFunc(releasedHoldings(t, "killed").Keys["default"], func(held heldKey) bool { return held.Key == "plain/3" }) {
		t.Fatal("the last round did not write plain/3")
	}
	withStore(t, loneNodeOn(t, "killed").nodes[0], func(store *storage.Store) {
		for key, want := range map[string]bool{"plain/2": true, "plain/3": false} {
			if _, found := store.Get(keyspace.Encode(keyspace.DefaultTenant, 0, []byte(key))); found != want {
				t.Errorf("%s is among the records: %t", key, found)
			}
		}
	})
}

func TestReleasedBackupIsRestoredWhole(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	c.ok("restore", filepath.Join(fixtureDir, "stopped.backup"))
	// A restore gives new versions, and leaves the cluster's settings as they are.
	c.awaitHoldings(releasedHoldings(t, "stopped"), func(held holdings) holdings {
		for _, keys := range held.Keys {
			for i := range keys {
				keys[i].Version = 0
			}
		}
		held.CoolDown = ""
		return held
	})
	c.wantExit(1, "", "get", "--tenant", "brief", "k")
	c.ok("verify")
}
