package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
)

func startCluster(t *testing.T, nodes int, options ...testcluster.Option) (*testcluster.Cluster, shell) {
	c := testcluster.Start(t, nodes, options...)
	return c, shell{t: t, endpoints: c.Endpoints()}
}

func TestKeyCommands(t *testing.T) {
	t.Parallel()
	c, _ := startCluster(t, 1)
	story := func(name string, tell func(s shell)) {
		t.Run(name, func(t *testing.T) { tell(shell{t: t, endpoints: c.Endpoints()}) })
	}
	story("put, get, del", func(s shell) {
		s.fails("get melon", exitNo, "not found")
		version := decode[object](s, "put melon green --if-version 0")["version"]
		s.fails("put melon again --if-version 0", exitNo, "version")
		s.ok(fmt.Sprint("put melon ripe --if-version ", version))
		s.prints("get melon", "ripe")
		s.fails("get melon --tenant other", exitNo, "tenant other")
		s.fails(fmt.Sprint("del melon --if-version ", version), exitNo, "version")
		s.ok("del melon")
		s.fails("del melon", exitNo, "not found")
		s.fails("put "+strings.Repeat("k", 4097)+" v", exitUsage, "4096")
	})
	story("watch", func(s shell) {
		s.ok("put flags/a on")
		s.fails("watch", exitUsage, "either a KEY")
		s.fails("watch flags/a --cursor nonsense", exitUsage, "cursor is damaged")
		first := s.runUntilOutput("watch --prefix flags/")
		if first.code != exitDone || first.stdout != "put\tflags/a\ton\n" {
			s.t.Fatalf("kvctl watch gave %+v", first)
		}
		s.ok("del flags/a")
		_, cursor, _ := strings.Cut(first.stderr, "--cursor ")
		if second := s.runUntilOutput("watch --prefix flags/ -o json --cursor " + cursor); second.stdout != `{"type":"delete","key":"flags/a","deleted":true}`+"\n" {
			s.t.Errorf("resuming gave %+v", second)
		}
	})
	story("bytes", func(s shell) {
		s.stdin = "\x1b[2J\xff\x00\n"
		s.ok("put raw\xfe")
		s.prints("get raw\xfe", s.stdin)
		s.prints("scan --prefix raw", `raw\xfe  \x1b[2J\xff\x00\n`+"\n")
		if item := decode[object](s, "get raw\xfe"); item["key_base64"] != "cmF3/g==" || item["value_base64"] != "G1sySv8ACg==" || item["value"] != nil {
			s.t.Errorf("got %v", item)
		}
		s.terminal = true
		s.prints("get raw\xfe", `\x1b[2J\xff\x00`+"\n")
	})
	story("expiry", func(s shell) {
		s.fails("put session v --ttl 0s", exitUsage, "ttl")
		s.fails("expire session 1h", exitNo, "not found")
		for _, step := range []struct{ line, expiry string }{
			{"put session v --ttl 1h", "string"}, {"expire session", "missing"}, {"expire session 1h", "string"},
		} {
			s.ok(step.line)
			hasShape(s.t, decode[object](s, "get session"), "key:string value:string version:number expire_time:"+step.expiry)
		}
	})
	story("counters", func(s shell) {
		s.ok("add stock --by 3")
		s.prints("incr stock --by -2 --min 0 --request-id order-1", "1\n")
		s.prints("incr stock --by -2 --min 0 --request-id order-1", "1\n")
		s.fails("incr stock --by -2 --min 0", exitNo, "")
		s.fails("incr stock --max 1", exitNo, "")
		s.prints("get stock", "1")
		s.ok("put word one")
		s.fails("incr word", exitNo, "")
	})
	story("scan and del --prefix", func(s shell) {
		for _, key := range []string{"s/a", "s/b", "s/c", "s0"} {
			s.ok("put " + key + " v")
		}
		s.prints("scan --prefix s/ --keys-only --reverse --limit 2", "s/c\ns/b\n")
		s.prints("scan --start s/b --end s0", "s/b  v\ns/c  v\n")
		hasShape(s.t, decode[[]object](s, "scan --prefix s/")[2], "key:string value:string version:number")
		s.prints("del --prefix s/", "deleted 3 keys\n")
		s.prints("scan --prefix s/ -o json", "[]\n")
		s.prints("get s0", "v")
	})
	story("settings", func(s shell) {
		s.ok("config set adaptive observe")
		s.prints("config get adaptive", "observe\n")
		s.mentions("config list", "cool-down", "observe")
		s.fails("config set adaptive maybe", exitUsage, "maybe")
		s.fails("config get adaptiv", exitRefused, "adaptiv")
		s.fails("config set adaptiv on", exitRefused, "adaptiv")
		s.fails("init", exitRefused, "already")
	})
}

func TestInitFoundsAWaitingCluster(t *testing.T) {
	t.Parallel()
	s := shell{t: t, endpoints: testcluster.Boot(t, 2).Endpoints()}
	s.fails("get k", exitRefused, "kvctl init")
	s.fails("status", exitRefused, "kvctl init")
	s.ok("init")
	s.mentions("status --wait", "is healthy")
	s.ok("put k v")
}

func TestRearrangingACluster(t *testing.T) {
	t.Parallel()
	c, s := startCluster(t, 4)
	status := decode[object](s, "status")
	hasShape(t, status, "healthy:bool under_replicated:number nodes:list")
	hasShape(t, decode[[]object](s, "node list")[3], "id:number address:string state:string leaders:number replicas:number ops_per_s:number")

	s.ok("put --tenant shop melon ripe")
	first := c.Partitions()[0]
	spare := uint64(1)
	for slices.Contains(first.Replicas, spare) {
		spare++
	}
	s.ok(fmt.Sprintf("partition move %d --from %d --to %d", first.Id, first.Replicas[0], spare))
	s.ok(fmt.Sprintf("partition lead %d %d", first.Id, spare))
	if p := decode[[]object](s, "partition list")[0]; p["leader"] != float64(spare) {
		t.Errorf("node %d does not lead %v", spare, p)
	}

	s.ok("partition split --tenant shop m")
	right := decode[[]object](s, "partition list")[1]
	hasShape(t, right, "id:number start:object end:object leader:number replicas:list tenants:list reads_per_s:number writes_per_s:number bytes:number")
	if got := fmt.Sprint(right["start"]); got != "map[key:m lane:0 tenant:shop]" {
		t.Errorf("the right half starts at %s", got)
	}
	s.mentions("explain --tenant shop melon", `shop/"m"`)
	s.fails("partition merge 999", exitRefused, "999")
	s.ok(fmt.Sprint("partition merge ", first.Id))
	if list := decode[[]object](s, "partition list"); len(list) != 1 {
		t.Errorf("after the merge: %v", list)
	}

	leaving := first.Replicas[1]
	s.ok(fmt.Sprint("node drain ", leaving))
	s.mentions("node list", "drained")
	s.ok(fmt.Sprint("node remove ", leaving))
	s.endpoints = slices.Delete(s.endpoints, c.Index(keyspace.NodeID(leaving)), c.Index(keyspace.NodeID(leaving))+1)
	s.mentions("status --wait", "3 nodes")
	s.mentions("verify", "ok")
	s.prints("get --tenant shop melon", "ripe")
	hasShape(t, decode[[]object](s, "events --limit 1")[0], "time:string action:string diagnosis:string subject:string reason:string")
}

func TestFollowedEventsOutliveTheirNode(t *testing.T) {
	t.Parallel()
	c, s := startCluster(t, 3)
	doomed := c.Controller()
	s.endpoints[0], s.endpoints[doomed] = s.endpoints[doomed], s.endpoints[0]
	printed, stdout := io.Pipe()
	a := s.app()
	a.out.stdout, a.out.stderr = stdout, io.Discard
	ctx, stop := context.WithCancel(t.Context())
	var following sync.WaitGroup
	following.Go(func() {
		if code := a.run(ctx, []string{"events", "--follow", "-o", "json"}); code != exitDone {
			t.Errorf("exit code %d", code)
		}
		_ = stdout.Close()
	})
	lines, last := bufio.NewScanner(printed), uint64(0)
	awaitEvent := func(action string) {
		for lines.Scan() {
			var e eventJSON
			if err := json.Unmarshal(lines.Bytes(), &e); err != nil || e.Sequence <= last {
				t.Errorf("after event %d came %s", last, lines.Text())
			}
			if last = e.Sequence; e.Action == action {
				return
			}
		}
		t.Errorf("the events ended before %q", action)
	}
	s.ok("config set hot-floor 600")
	awaitEvent("config")
	c.Crash(doomed)
	awaitEvent("controller")
	s.ok("key cache k --staleness 1s --for 1m")
	awaitEvent("cache")
	stop()
	_, _ = io.Copy(io.Discard, printed)
	following.Wait()
}

// This test is not parallel, because its runs are so short that a busy process might finish no call in one.
func TestBench(t *testing.T) {
	c, s := startCluster(t, 3)
	trace := filepath.Join(t.TempDir(), "trace.csv")
	if err := os.WriteFile(trace, []byte("op,key\nget,top\nput,top\nget,top\ndelete,other\nget,other\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, line := range []string{
		"ycsb-e --keys 500 --unary --duration 200ms",
		"ycsb-e --keys 500 --clients 2 --duration 200ms",
		"bad-boundary --keys 500 --unary --rate 200 --duration 200ms",
		"replay " + trace + " --duration 1s",
	} {
		report := decode[object](s, "bench "+line)
		hasShape(t, report, "ops_per_s:number p50_ms:number p99_ms:number apdex:number errors:number wrong:number timeline:list")
		if report["operations"] == 0.0 {
			t.Errorf("bench %s did nothing: %v", line, report)
		}
	}
	var hot struct{ Keys []object }
	c.Eventually("the trace's busiest key tops kvctl hot", func() bool {
		s.ok("bench replay " + trace + " --duration 200ms") // a key is listed only while it has traffic
		hot = decode[struct{ Keys []object }](s, "hot")
		return len(hot.Keys) > 0 && hot.Keys[0]["key"] == "top"
	})
	hasShape(t, hot.Keys[0], "tenant:string reads_per_s:number writes_per_s:number share:number diagnosis:string remedy:string")
	hasShape(t, decode[object](s, "hot"), "keys:list partitions:list tenants:list callers:list")
	s.mentions("hot", "bench-replay")
	s.prints("scan", "")
}
