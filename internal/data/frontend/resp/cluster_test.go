package resp_test

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/script"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/node"
	"github.com/heatsink-kv/heatsink/internal/testkit/resptest"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var withRESP = testcluster.Configure(func(_ int, config *node.Config) { config.RESP = "127.0.0.1:0" })

type cluster struct{ *testcluster.Cluster }

// start returns three nodes, on which the keys before and after m are in different partitions.
func start(t *testing.T) cluster {
	c := cluster{testcluster.Start(t, 3, withRESP)}
	c.Split("default", "m")
	return c
}

func (c cluster) dial(t *testing.T, node int) *resptest.Conn {
	return resptest.Dial(t, c.Node(node%3).RESPAddress())
}

func TestOnOneCluster(t *testing.T) {
	c := start(t)
	for name, test := range map[string]func(*testing.T, cluster){
		"connection": theConnectionsOwnCommands, "databases": databasesAreTenants, "pipelines": pipelinesKeepTheirOrder, "multi": multiAndWatch,
		"large": largeTransactions, "cursors": cursorsWorkOnAnyNode, "scripts": scriptsAreKnownOnEveryNode, "contention": scriptsGetTheirTurnOnHotKeys,
		"input": badInput, "late reader": aClientMaySendEverythingBeforeItReads,
	} {
		t.Run(name, func(t *testing.T) {
			c.dial(t, 0).Want("FLUSHALL", "+OK")
			test(t, c)
		})
	}
}

func theConnectionsOwnCommands(t *testing.T, c cluster) {
	conn := c.dial(t, 0)
	conn.Want("HELLO 4", "-NOPROTO...", "HELLO 3 AUTH default ignored SETNAME app", "[server redis version 7.2.4 proto :3 ...", "CLIENT GETNAME", "app",
		"CLIENT SETINFO LIB-NAME x", "+OK", "CLIENT NOSUCH", "-ERR unknown subcommand 'NOSUCH'. Try CLIENT HELP.", "CONFIG GET data*", "[databases 16]",
		"INFO cluster", "# Cluster\r\ncluster_enabled:0\r\n", "COMMAND INFO mset nosuch", "[[mset :-3 [+write] :1 :-1 :2 [] [] [] []] nil]",
		"COMMAND GETKEYS eval x 1 k a", "[k]", "HSET h f", "-ERR unknown command 'HSET', with args beginning with: 'h' 'f' (Heatsink has strings only)")
	if got := conn.Do("CONFIG", "GET", "save"); got.Kind != wire.KindMap {
		t.Errorf("RESP3 has %q", got)
	}
	conn.Want("SELECT 1", "+OK", "SET k v", "+OK", "RESET", "+RESET", "GET k", "nil", "CLIENT GETNAME", "nil")
	if replies, _ := conn.Pipeline([]string{"QUIT"}, []string{"SET", "k", "v"}); len(replies) != 1 {
		t.Errorf("QUIT and a SET gave %q", replies)
	}
	c.dial(t, 0).Want("GET k", "nil")
}

func databasesAreTenants(t *testing.T, c cluster) {
	conn := c.dial(t, 1)
	conn.Want("SET k default", "+OK", "AUTH shop:1 x", "-WRONGPASS...", "AUTH _system x", "-WRONGPASS...", "AUTH shop x", "+OK", "SET k zero", "+OK",
		"COPY k k DB 15", ":1", "SELECT 15", "+OK", "APPEND k !", ":5")
	for tenant, want := range map[string]string{"default": "default", "shop": "zero", "shop:15": "zero!"} {
		if item, err := c.Client().Tenant(tenant).Get(t.Context(), "k"); err != nil || string(item.Value) != want {
			t.Errorf("over gRPC, tenant %s has %q (%v)", tenant, item.Value, err)
		}
	}
	conn.Want("FLUSHALL", "+OK", "DBSIZE", ":0", "SELECT 0", "+OK", "DBSIZE", ":0", "AUTH x", "+OK", "GET k", "default")
}

func pipelinesKeepTheirOrder(t *testing.T, c cluster) {
	writer, reader := c.dial(t, 0), c.dial(t, 1)
	writer.Want("SET text 007", "+OK", "INCR a", ":1", "INCR text", "-ERR value is not an integer...", "SETNX a 9", ":0", "PING", "+PONG", "INCR z", ":1",
		"APPEND z 0", ":2", "DECRBY z 9", ":1", "MGET a z", "[1 1]")
	var writing sync.WaitGroup
	defer writing.Wait()
	const last = 40
	writing.Go(func() {
		for i := 2; i <= last; i++ {
			if _, err := writer.Pipeline([]string{"SET", "a", strconv.Itoa(i)}, []string{"SET", "z", strconv.Itoa(i)}); err != nil {
				t.Error(err)
			}
		}
	})
	for z := int64(0); z < last && !t.Failed(); {
		replies, err := reader.Pipeline([]string{"GET", "z"}, []string{"GET", "a"})
		if err != nil {
			t.Fatal(err)
		}
		z, _ = wire.ParseInteger(replies[0].Text)
		if a, ok := wire.ParseInteger(replies[1].Text); !ok || a < z {
			t.Errorf("z and then a were %q", replies)
		}
	}
}

func multiAndWatch(t *testing.T, c cluster) {
	conn, other := c.dial(t, 0), c.dial(t, 1)
	conn.Want("MULTI", "+OK", "SET a x", "+QUEUED", "INCR a", "+QUEUED", "CLIENT GETNAME", "+QUEUED", "EVALSHA nosuch 0", "+QUEUED", "INCR z", "+QUEUED",
		"EXEC", "[+OK -ERR value is not an integer or out of range nil -NOSCRIPT No matching script. Please use EVAL. :1]",
		"MULTI", "+OK", "INCR z", "+QUEUED", "SELECT 1", "-ERR Command not allowed inside a transaction", "EXEC", "-EXECABORT...",
		`WATCH ""`, "-ERR key is 0 bytes...", "MULTI", "+OK", "INCR z", "+QUEUED", "EXEC", "-EXECABORT...")
	for _, c := range [][3]string{{"GET a", "x", "[:2]"}, {"SET a x", "+OK", "nil"}, {"EXPIRE a 1000", ":1", "nil"}, {"SET new 1", "+OK", "nil"}} {
		conn.Want("WATCH a new", "+OK")
		other.Want(c[0], c[1])
		conn.Want("MULTI", "+OK", "INCR z", "+QUEUED", "EXEC", c[2])
	}
	conn.Want("GET z", "2")
}

func largeTransactions(t *testing.T, c cluster) {
	conn, mset, multi := c.dial(t, 0), []string{"MSET"}, [][]string{{"MULTI"}}
	for i := range 10_000 {
		key := fmt.Sprint("az"[i%2:][:1], i)
		mset, multi = append(mset, key, "1"), append(multi, []string{"INCR", key})
	}
	if got := conn.Do(mset...); got.Failed() {
		t.Fatalf("MSET gave %s", got)
	}
	replies, err := conn.Pipeline(append(multi, []string{"EXEC"})...)
	if err != nil || len(replies[len(multi)].Items) != 10_000 {
		t.Fatalf("EXEC gave %.200s (%v)", replies[len(replies)-1], err)
	}
	if got := conn.Do(append(mset, "more", "1")...); !strings.Contains(string(got.Text), "at most 10,000 keys") {
		t.Errorf("one more key gave %s", got)
	}
	conn.Want("MGET a0 z9999", "[2 2]", "DBSIZE", ":10000", "FLUSHDB", "+OK", "DBSIZE", ":0")
}

func cursorsWorkOnAnyNode(t *testing.T, c cluster) {
	conns, want := []*resptest.Conn{c.dial(t, 0), c.dial(t, 1), c.dial(t, 2)}, strings.Fields("a ab b l m n y z")
	for _, key := range want {
		conns[0].Do("SET", key, "v")
	}
	var got, cursors []string
	for cursor := "0"; len(cursors) == 0 || cursor != "0"; cursors = append(cursors, cursor) {
		page := conns[len(cursors)%3].Do("SCAN", cursor, "COUNT", "2")
		if page.Failed() {
			t.Fatal(page)
		}
		cursor = string(page.Items[0].Text)
		for _, key := range page.Items[1].Items {
			got = append(got, string(key.Text))
		}
	}
	if !slices.Equal(got, want) || len(cursors) != 4 {
		t.Errorf("the cursors %s gave %s", cursors, got)
	}
	conns[0].Want("SCAN 0 MATCH a*", "[0 [a ab]]", "SCAN 12345", "-ERR invalid cursor", "SELECT 1", "+OK", "SCAN "+cursors[0], "-ERR invalid cursor")
}

func scriptsAreKnownOnEveryNode(t *testing.T, c cluster) {
	const source = "return redis.call('incr', KEYS[1])"
	sha := string(script.Digest([]byte(source)))
	c.dial(t, 0).Want(`SCRIPT LOAD "`+source+`"`, sha)
	for i := range 3 {
		c.dial(t, i).Want("EVALSHA "+strings.ToUpper(sha)+" 1 k", fmt.Sprint(":", i+1), "EVALSHA_RO "+sha+" 1 k", "-ERR Write commands are not allowed...",
			"AUTH other x", "+OK", "SCRIPT EXISTS "+sha, "[:0]")
	}
	c.dial(t, 1).Want("SCRIPT FLUSH", "+OK")
	for i := range 3 {
		c.dial(t, i).Want("EVALSHA "+sha+" 1 k", "-NOSCRIPT...")
	}
}

// Plain writes never let up on either key, so without holds the scripts would lose until their time was up.
func scriptsGetTheirTurnOnHotKeys(t *testing.T, c cluster) {
	var plain [2]atomic.Int64
	var stop atomic.Bool
	var writers, scripts sync.WaitGroup
	for i := range 6 {
		writer, caller := c.dial(t, i), c.dial(t, i)
		writers.Go(func() {
			for !stop.Load() && !writer.Do("INCR", []string{"a", "z"}[i%2]).Failed() {
				plain[i%2].Add(1)
			}
		})
		scripts.Go(func() {
			for range 3 {
				if got := caller.Do("EVAL", "return {redis.call('incr', 'a'), redis.call('incr', 'z')}", "1", fmt.Sprint("own", i)); got.Failed() {
					t.Error(got)
				}
			}
		})
	}
	scripts.Wait()
	stop.Store(true)
	writers.Wait()
	c.dial(t, 0).Want("MGET a z", fmt.Sprintf("[%d %d]", plain[0].Load()+18, plain[1].Load()+18))
}

func badInput(t *testing.T, c cluster) {
	conn := c.dial(t, 0)
	_, _ = io.WriteString(conn, "POST / HTTP/1.1\r\nHost: localhost\r\n\r\nSET planted 1\r\n")
	conn.WantClosed()

	conn = c.dial(t, 0)
	_, _ = io.WriteString(conn, "INCR n\n*1\r\n$x\r\nSET planted 1\r\n")
	for _, want := range []string{":1", "-ERR Protocol error: invalid bulk length"} {
		if got, err := conn.Next(); resptest.Show(got) != want {
			t.Errorf("got %s (%v); want %s", got, err, want)
		}
	}
	conn.WantClosed()

	conn = c.dial(t, 0)
	for bytes, want := range map[int]string{1 << 20: "+OK", 1<<20 + 1: "-ERR string exceeds maximum allowed size (1 MiB)", 9 << 20: "-ERR the request is larger than 8 MiB"} {
		if got := conn.Do("SET", "large", strings.Repeat("x", bytes)); resptest.Show(got) != want {
			t.Errorf("%d bytes gave %s", bytes, got)
		}
	}
	conn.Want("EXISTS planted", ":0", "MGET large large large large", "-ERR...", "STRLEN large", ":1048576", "STRLEN large", ":1048576", "STRLEN large", ":1048576", "STRLEN large", ":1048576")
}

func aClientMaySendEverythingBeforeItReads(t *testing.T, c cluster) {
	echoes := slices.Repeat([][]string{{"ECHO", strings.Repeat("x", 12<<10)}}, 1024)
	if replies, err := c.dial(t, 0).Pipeline(echoes...); err != nil || len(replies[1023].Text) != 12<<10 {
		t.Errorf("%d replies came (%v)", len(replies), err)
	}
}

const limiter = `local n = tonumber(redis.call('get', KEYS[1]) or 0)
if n >= 1000 then return 0 end
redis.call('set', KEYS[1], n + 1) return n + 1`

// An error must mean that the script was not applied, and a lost connection that it ran once at most.
func TestALimiterAdmitsNoMoreThanItsLimit(t *testing.T) {
	c := start(t)
	for victim := -1; victim < 3; victim++ {
		key := fmt.Sprint("limit", victim)
		var admitted, inDoubt atomic.Int64
		var tickets sync.Map
		var callers sync.WaitGroup
		conns := make([]*resptest.Conn, 48)
		for i := range conns {
			conns[i] = c.dial(t, i)
		}
		for _, conn := range conns {
			callers.Go(func() {
				for {
					replies, err := conn.Pipeline([]string{"EVAL", limiter, "1", key})
					switch {
					case err != nil:
						inDoubt.Add(1)
						return
					case replies[0].Failed():
						continue
					case replies[0].Number == 0:
						return
					}
					if _, twice := tickets.LoadOrStore(replies[0].Number, true); twice {
						t.Errorf("two callers were number %d", replies[0].Number)
					}
					if admitted.Add(1) == 300 && victim >= 0 {
						c.Crash(victim)
					}
				}
			})
		}
		callers.Wait()
		counted, _ := wire.ParseInteger(c.dial(t, victim+1).Do("GET", key).Text)
		if sure, doubts := admitted.Load(), inDoubt.Load(); counted < sure || counted > min(sure+doubts, 1000) || victim < 0 && (sure != 1000 || doubts > 0) {
			t.Errorf("with node %d killed, %d were admitted, %d are in doubt, and %d were counted", victim, sure, doubts, counted)
		}
		if victim >= 0 {
			c.Restart(victim)
			c.WaitHealthy()
		}
	}
}

func TestANodeWithoutAClusterIsLoading(t *testing.T) {
	c := cluster{testcluster.Boot(t, 3, withRESP)}
	c.dial(t, 0).Want("CLIENT SETNAME early", "+OK", "GET k", "-LOADING...")
}

func TestLimitsAndDeletionCoverATenantsDatabases(t *testing.T) {
	c := cluster{testcluster.Start(t, 1, withRESP)}
	limit := func(limit *pb.Limit) {
		if _, err := c.Admin().SetLimit(t.Context(), &pb.SetLimitRequest{Limit: limit}); err != nil {
			t.Fatal(err)
		}
	}
	conn, sha := c.dial(t, 0), string(script.Digest([]byte("return 1")))
	conn.Want("AUTH shop.eu x", "+OK", "SET k v", "+OK", "AUTH shop x", "+OK", `SCRIPT LOAD "return 1"`, sha, "SELECT 1", "+OK", "SET k v", "+OK", "SET old v", "+OK")
	limit(&pb.Limit{Tenant: "locks", OpsPerS: 0.4, Burst: durationpb.New(time.Hour)})
	limit(&pb.Limit{Tenant: "shop:2", StorageBytes: 1 << 20})
	limit(&pb.Limit{Tenant: "shop", StorageBytes: 1 << 20})
	c.Eventually("database 1 is refused more", func() bool { return conn.Do("APPEND", "k", "v").Failed() })
	conn.Want("SET new v", "-OOM limit 3 bounds the storage of tenant shop...", "DEL old", ":1", "SELECT 2", "+OK", "SET k v", "+OK", "SELECT 0", "+OK", "SET k v", "+OK")

	if err := testcluster.Finish(c.Admin().DeleteTenant(t.Context(), &pb.DeleteTenantRequest{Tenant: "shop"})); err != nil {
		t.Fatal(err)
	}
	conn.Want("DBSIZE", ":0", "SELECT 1", "+OK", "DBSIZE", ":0", "SELECT 2", "+OK", "DBSIZE", ":0", "SCRIPT EXISTS "+sha, "[:0]",
		"SELECT 0", "+OK", "AUTH shop.eu x", "+OK", "GET k", "v")
	if list, err := c.Admin().ListLimits(t.Context(), new(pb.ListLimitsRequest)); err != nil || len(list.Limits) != 1 {
		t.Errorf("the limits are %v (%v)", list, err)
	}

	// The limit on locks has room for 1,440 calls, and halving this run would take 2,304.
	conn.Want("AUTH locks x", "+OK", "SETNX k 1", ":1")
	conn.Want(slices.Repeat([]string{"SETNX k 2", ":0"}, 256)...)
}
