//go:build system

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func readGuide(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(guides + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// guideQueries returns the guide's blocks of PromQL.
func guideQueries(t *testing.T) (queries []string) {
	for _, block := range regexp.MustCompile("(?s)```promql\n(.*?)```").FindAllStringSubmatch(readGuide(t, "monitoring.md"), -1) {
		queries = append(queries, block[1])
	}
	return queries
}

// grafanaQueries returns all of the dashboard's, with its variables filled in as Grafana would.
func grafanaQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal([]byte(readGuide(t, "grafana.json")), &dashboard); err != nil {
		t.Fatal(err)
	}
	variables := strings.NewReplacer("$job", "heatsink", "$__rate_interval", "1m", "$__range", "1h")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, variables.Replace(target.Expr))
		}
	}
	return queries
}

// repeat runs a step again and again, until the returned function is called or the test ends.
func repeat(t *testing.T, step func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			step(ctx)
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

// stutter pauses a node for 300 ms in every 500.
func stutter(t *testing.T, node *process) (stop func()) {
	return repeat(t, func(ctx context.Context) {
		_ = node.cmd.Process.Signal(syscall.SIGSTOP)
		syncx.Sleep(ctx, 300*time.Millisecond)
		_ = node.cmd.Process.Signal(syscall.SIGCONT)
		syncx.Sleep(ctx, 200*time.Millisecond)
	})
}

// callSteadily makes calls at a fixed rate however long they take, as many users would. The function that it
// returns ends them, and gives the share of them that took over 100 ms.
func callSteadily(c *cluster) (stop func() float64) {
	var all, slow atomic.Int64
	var calls sync.WaitGroup
	shop := c.dial(client.WithCallHook(func(_ context.Context, call client.Call) {
		if all.Add(1); call.Duration > 100*time.Millisecond {
			slow.Add(1)
		}
	})).Tenant("shop")
	n := 0
	stopCalling := repeat(c.t, func(ctx context.Context) {
		n++
		key := fmt.Sprint("item-", n*37%100)
		calls.Go(func() { _, _ = shop.Put(ctx, key, nil) })
		calls.Go(func() { _, _ = shop.Get(ctx, key) })
		syncx.Sleep(ctx, 5*time.Millisecond)
	})
	return func() float64 {
		stopCalling()
		calls.Wait()
		return float64(slow.Load()) / float64(all.Load())
	}
}

func (c *cluster) processOf(id uint64) *process {
	nodes := decode[struct{ Nodes []listedNode }](c, "status").Nodes
	address := nodes[slices.IndexFunc(nodes, func(n listedNode) bool { return n.ID == id })].Address
	return c.nodes[slices.Index(c.endpoints(), address)]
}

func TestAPausedLeaderIsNamedByTheMetricsAlone(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	p := startPrometheus(t, c.nodes)
	c.start()
	c.ok("config", "set", "adaptive", "off") // so that the leader stays
	c.ok("put", "item-0", "", "--tenant", "shop")
	leader := decode[[]struct{ Leader uint64 }](c, "partition", "list")[0].Leader
	paused := c.processOf(leader)
	p.await("heatsink_cluster_last_backup_timestamp_seconds == 0")
	c.ok("backup", filepath.Join(t.TempDir(), "all.backup"))
	p.await("count(heatsink_node_info) == 3")

	stopCalling, resume := callSteadily(c), stutter(t, paused)
	p.await(fmt.Sprintf(`sum(heatsink_peer_round_trip_seconds_sum{peer="%d"}) > 0.5`, leader))
	naming := slices.DeleteFunc(slices.Concat(guideQueries(t), grafanaQueries(t)), func(query string) bool { return !strings.HasPrefix(query, "topk(1,") })
	if len(naming) != 4 {
		t.Fatalf("the guide and the dashboard should each name a node in two ways: %q", naming)
	}
	eventually(t, "every query names the paused node", func() bool {
		return !slices.ContainsFunc(naming, func(query string) bool {
			named := p.query(query)
			return len(named) != 1 || named[0].Metric["node"]+named[0].Metric["peer"] != fmt.Sprint(leader)
		})
	})
	alerts := p.alerts()
	p.await(fmt.Sprintf(`(%s) and on (instance) up{instance=%q}`, alerts["HeatsinkNodeStalling"], paused.httpAddress))
	p.await(fmt.Sprintf(`(%s) and on (peer) heatsink_peer_round_trip_seconds_count{peer="%d"}`, alerts["HeatsinkPeerSlow"], leader))
	t.Logf("by stalls: %s; by round trips: %s", p.query(naming[0]), p.query(naming[1]))
	atNodes := p.query(`1 - sum(heatsink_request_duration_seconds_bucket{le="0.1"}) / sum(heatsink_request_duration_seconds_count)`)[0].number()
	t.Logf("%.1f%% of the calls took over 100 ms at the client, and %.1f%% at the nodes", 100*stopCalling(), 100*atNodes)
	kvctlSlowShowsTheForwarding(c, paused, leader)
	resume()

	everyQueryFindsItsSeries(t, p)
	theLastBackupOutlivesItsController(c, p)
}

func kvctlSlowShowsTheForwarding(c *cluster, paused *process, leader uint64) {
	other := c.nodes[(slices.Index(c.nodes, paused)+1)%len(c.nodes)]
	conn, err := grpc.NewClient(rpc.Target(other.address), rpc.DialOptions()...)
	if err != nil {
		c.t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	defer repeat(c.t, func(ctx context.Context) {
		_, _ = pb.NewKVClient(conn).Put(ctx, &pb.PutRequest{Tenant: "shop", Key: []byte("cart\x1b[2J")})
	})()
	type slowCall struct {
		Key         string
		ForwardedTo uint64             `json:"forwarded_to"`
		StagesMs    map[string]float64 `json:"stages_ms"`
	}
	eventually(c.t, "kvctl slow shows a call that waited for the paused node", func() bool {
		return slices.ContainsFunc(decode[struct{ Calls []slowCall }](c, "slow", "--limit", "100").Calls, func(call slowCall) bool {
			return call.Key == "cart\x1b[2J" && call.ForwardedTo == leader && call.StagesMs["forwarding"] > 100
		})
	})
	table := c.ok("slow", "--limit", "100")
	if wantInert(c.t, "kvctl slow", table); !strings.Contains(table, fmt.Sprint(">", leader)) || !strings.Contains(table, "forwarding") {
		c.t.Errorf("kvctl slow prints:\n%s", table)
	}
	c.t.Log("\n" + c.ok("slow", "--limit", "5"))
}

func everyQueryFindsItsSeries(t *testing.T, p prometheus) {
	for _, query := range slices.Concat(guideQueries(t), grafanaQueries(t)) {
		p.await(query)
	}
	guide, comparison := readGuide(t, "monitoring.md"), regexp.MustCompile(` (>|<|==) `)
	for name, query := range p.alerts() {
		if !strings.Contains(guide, "`"+name+"`") {
			t.Errorf("the guide does not say what to do about %s", name)
		}
		if firing := p.query(query); name == "HeatsinkBackupStale" && len(firing) > 0 {
			t.Errorf("%s fires just after a backup", name)
		}
		// With bool, a comparison keeps the series for which it is false. Only a cluster with TLS has those that expire.
		if !strings.HasSuffix(name, "Expiring") {
			p.await(comparison.ReplaceAllString(query, " $1 bool "))
		}
	}
	p.await(strings.ReplaceAll(p.alerts()["HeatsinkBackupStale"], "time()", "(time() + 2 * 86400)"))
}

func theLastBackupOutlivesItsController(c *cluster, p prometheus) {
	const elections = "sum(heatsink_raft_elections_won_total{instance!=%q})"
	backup := p.await("heatsink_cluster_last_backup_timestamp_seconds > time() - 3600")[0]
	controller := backup.Metric["instance"]
	won := p.await(fmt.Sprintf(elections, controller))[0].number()
	c.nodes[slices.IndexFunc(c.nodes, func(node *process) bool { return node.httpAddress == controller })].stop()
	p.await(fmt.Sprintf("heatsink_cluster_last_backup_timestamp_seconds{instance!=%q} == %.0f", controller, backup.number()))
	p.await(fmt.Sprintf(elections+" > %.0f", controller, won))
}
