package main

import (
	"strings"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
)

// This test is not parallel, for the same reason as TestBench.
func TestSpreadingCommands(t *testing.T) {
	c, _ := startCluster(t, 3, testcluster.Setting("hot-floor", "50"))
	story := func(name string, tell func(s shell)) {
		t.Run(name, func(t *testing.T) { tell(shell{t: t, endpoints: c.Endpoints()}) })
	}
	eventuallyMentions := func(s shell, line, want string) {
		c.Eventually("kvctl "+line+" mentions "+want, func() bool { return strings.Contains(s.ok(line), want) })
	}
	story("append", func(s shell) {
		first := strings.TrimSpace(s.ok("append feed/ one"))
		s.stdin = "two"
		second, _ := decode[object](s, "append feed/ --ttl 1h")["key"].(string)
		s.prints("scan --prefix feed/ --reverse", second+"  two\n"+first+"  one\n")
		s.fails("append "+strings.Repeat("p", 4090)+" v", exitUsage, "4096")
	})
	story("salt and unsalt", func(s shell) {
		s.fails("key salt likes", exitRefused, "")
		s.ok("put word one")
		s.fails("key salt word", exitRefused, "int64")
		s.ok("add likes --by 5")
		s.mentions("key salt likes --stripes 4", "4 stripes")
		s.ok("add likes --by 2")
		s.prints("get likes", "7")
		eventuallyMentions(s, "partition list", "SALTED KEY")
		s.mentions("explain likes", "4 stripes", "STRIPE")
		hasShape(s.t, decode[object](s, "explain likes")["salt"], "key:string stripes:number state:string by_operator:bool")
		hasShape(s.t, decode[object](s, "explain likes"), "stripe_partitions:list stripes:missing")
		s.mentions("key unsalt likes", "no longer salted")
		s.mentions("key unsalt likes", "was not salted")
		s.prints("get likes", "7")
		s.mentions("events", "salt", "unsalt")
	})
	story("hash layout", func(s shell) {
		for range 2 {
			s.mentions("tenant create users --layout hash --shard-by / --lanes 5", "5 lanes", `"/"`)
		}
		s.ok("put --tenant users ann/name Ann")
		s.ok("put --tenant users bob/name Bob")
		s.ok("partition split --tenant users --lane 3 m")
		s.prints("scan --tenant users --keys-only", "ann/name\nbob/name\n")
		s.mentions("partition list", "BUCKETED FROM", `users/lane 3/"m"`)
		s.mentions("explain --tenant users ann/name", "of 5")
		hasShape(s.t, decode[object](s, "explain --tenant users ann/name")["span"], "tenant:string start:object end:object lanes:number shard_by:string")
		s.ok("put --tenant used k v")
		s.fails("tenant create used --layout hash", exitRefused, "used")
		s.fails("tenant create users --layout range", exitRefused, "users")
	})
	story("a separator that is not UTF-8", func(s shell) {
		const encoded = "shard_by_base64:string shard_by:missing"
		hasShape(s.t, decode[object](s, "tenant create raw --layout hash --shard-by \xff"), encoded)
		hasShape(s.t, decode[object](s, "explain --tenant raw k")["span"], encoded)
		eventuallyMentions(s, "tenant list -o json", `"shard_by_base64": "/w=="`)
	})
	story("cache", func(s shell) {
		hasShape(s.t, decode[object](s, "key cache k --staleness 1s --for 1m"), "key:string expire_time:string")
	})
	story("workloads", func(s shell) {
		for _, name := range []string{"hot-counter", "flash-sale", "feed-fan-in", "newest-range"} {
			for _, way := range []string{"--unary", "--even"} {
				if report := decode[object](s, "bench --keys 100 --callers 8 --duration 100ms "+name+" "+way); report["operations"] == 0.0 {
					s.t.Errorf("bench %s %s did nothing: %v", name, way, report)
				}
			}
		}
	})
	story("a sequence shows in hot", func(s shell) {
		var sequences []object
		c.Eventually("kvctl hot shows a bucketed sequence", func() bool {
			s.ok("bench newest-range --keys 100 --rate 500 --duration 1s")
			sequences = decode[struct{ Sequences []object }](s, "hot").Sequences
			return len(sequences) > 0 && sequences[0]["remedy"] == "bucket" && sequences[0]["span"] != nil
		})
		hasShape(s.t, sequences[0], "prefix:string")
		s.mentions("events", "sequential")
	})
}
