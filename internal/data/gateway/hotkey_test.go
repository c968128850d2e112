package gateway

import (
	"log/slog"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/control/usage"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// loneNode returns the parts of a cluster of one node. It soon leads every partition.
func loneNode(t *testing.T) Config {
	logger, now, active := slog.New(slog.DiscardHandler), clock.New(time.Now), version.NewActive(version.This)
	now.SetMembers(1)
	store, err := storage.Open(storage.Options{Dir: "data", FS: vfs.NewMem(), MemoryBytes: 32 << 20, Logger: logger})
	if err != nil {
		t.Fatal(err)
	}
	partition.Found(store, 1)
	links := transport.New(transport.Config{Cluster: "lone", Node: 1, Version: active, Clock: now, Logger: logger})
	links.SetPeers(map[keyspace.NodeID]string{})
	host := partition.Open(partition.Config{Node: 1, Store: store, Transport: links, Clock: now, Version: active, Logger: logger})
	router := route.New(route.Config{Self: 1, Peers: links, Clock: now})
	t.Cleanup(func() {
		router.Close()
		host.Close()
		links.Close()
		if err := store.Close(); err != nil {
			t.Error(err)
		}
	})
	return Config{Node: 1, Host: host, Router: router, Transport: links, Clock: now, Detector: hotspot.NewDetector(1), Meter: new(usage.Meter)}
}

func TestALeaderReadsAHotKeyDirectlyIfNoCacheMayAnswer(t *testing.T) {
	g := &Gateway{config: loneNode(t)}
	// The key does not exist, so only a read that waits for a fetch finds it.
	fetch := func(_ *peerpb.Op, done func(*pb.Result)) { done(&pb.Result{Found: true, Version: 1}) }
	g.hot = route.NewHotKeys(route.HotKeysConfig{Fetch: fetch, Now: g.Now})
	g.remedies = newRemedyTable(g.hot)
	hot := keyspace.Encode("shop", 0, []byte("lamp"))
	g.remedies.Set(Remedies{SpreadKeys: []keyspace.Address{hot}})
	isCollapsed := func(maxStaleness *int64) bool {
		results := make(chan *pb.Result, 1)
		g.attempt(&peerpb.Op{Kind: pb.Kind_KIND_GET, Tenant: "shop", Key: []byte("lamp"), MaxStaleness: maxStaleness}, func(result *pb.Result) { results <- result })
		result := <-results
		if !operation.Final(result) {
			t.Fatalf("a read was refused with %v", result)
		}
		return result.Found
	}

	replica := g.config.Host.Find(keyspace.Position{Address: hot})
	for began := time.Now(); !replica.Leading(); time.Sleep(time.Millisecond) {
		if time.Since(began) > time.Minute {
			t.Fatal("the only replica does not lead")
		}
	}
	if isCollapsed(new(int64(0))) {
		t.Error("a read that no cache may answer waited for a fetch")
	}
	if !isCollapsed(nil) {
		t.Error("a read that an operator's cache could answer went to the replica")
	}
	if !isCollapsed(new(int64(time.Second))) {
		t.Error("a read that allows a stale answer went to the replica")
	}
}
