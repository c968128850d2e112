//go:build system

package e2e

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/testkit/resptest"
)

// redisCluster is a cluster as Redis clients see it.
type redisCluster struct {
	*cluster
	addresses []string
}

// in returns the same cluster for a subtest.
func (c redisCluster) in(t *testing.T) *cluster {
	copied := *c.cluster
	copied.t = t
	return &copied
}

// urls returns each node's URL for database 1 of a tenant.
func (c redisCluster) urls(tenant string) []string {
	return slicex.Map(c.addresses, func(address string) string { return "redis://" + tenant + ":x@" + address + "/1" })
}

// use gives a program a database whose keys "apple" and "zebra" are in different partitions. The program
// must end by setting "done", which shows that it ran, and in the database that its URL names.
func (c redisCluster) use(t *testing.T, tenant string, program func(urls []string)) {
	t.Helper()
	own := c.in(t)
	own.ok("partition", "split", "m", "--tenant", tenant+":1")
	program(c.urls(tenant))
	if done := own.ok("get", "done", "--tenant", tenant+":1"); done != "yes" {
		t.Errorf("done is %q", done)
	}
}

func TestRedisClientsAndLibraries(t *testing.T) {
	t.Parallel()
	started, addresses := startRESPCluster(t, 3)
	c, nodejs, goredis := redisCluster{started, addresses}, installNodeJS(t), filepath.Join(t.TempDir(), "goredis")
	mustRun(t, "testdata/goredis", "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", goredis)

	t.Run("redis-cli", func(t *testing.T) {
		c.use(t, "cli", func(urls []string) { useRedisCLI(t, urls[0]) })
	})
	t.Run("go-redis", func(t *testing.T) {
		c.use(t, "go", func(urls []string) { mustRun(t, "", goredis, "client", urls[1]) })
	})
	t.Run("redis-py", func(t *testing.T) {
		c.use(t, "py", func(urls []string) {
			t.Log(mustRun(t, "testdata/redis", pythonWithRedis(t), "client.py", urls[2]))
		})
	})
	for i, name := range []string{"ioredis", "node-redis"} {
		t.Run(name, func(t *testing.T) {
			c.use(t, name, func(urls []string) { mustRun(t, nodejs, "node", "use-"+name+".js", urls[i]) })
		})
	}
	t.Run("redsync", func(t *testing.T) {
		mustRun(t, "", append([]string{goredis, "lock"}, c.urls("locks")...)...)
	})
	t.Run("rate-limiter-flexible", func(t *testing.T) {
		if admitted := mustRun(t, nodejs, append([]string{"node", "use-limiter.js"}, c.urls("limits")...)...); admitted != "1000\n" {
			t.Errorf("a limit of 1,000 admitted %s", admitted)
		}
	})
	t.Run("redis_rate", func(t *testing.T) {
		if admitted, failed := c.useUpLimit(t, goredis, "calm", func() {}); admitted != 1000 || failed != 0 {
			t.Errorf("a limit of 1,000 admitted %d, and %d calls failed", admitted, failed)
		}
	})
	t.Run("valkey-benchmark", func(t *testing.T) { runValkeyBenchmark(t, addresses[0]) })
	// This comes last, since it leaves the cluster a node short.
	t.Run("redis_rate while its leader is killed", func(t *testing.T) {
		admitted, failed := c.useUpLimit(t, goredis, "storm", c.leaderOf(t, "limits:1", "rate:storm").kill)
		t.Logf("%d calls were admitted, and %d failed", admitted, failed)
		// A call that failed may have been counted, but nothing else may use up the limit.
		if admitted > 1000 || admitted+failed < 1000 || failed == 0 {
			t.Error("want at most 1,000 admitted, and some failures that account for the rest")
		}
	})
}

// pythonWithRedis also tries Debian's own Python, since another may come first in PATH.
func pythonWithRedis(t *testing.T) string {
	t.Helper()
	for _, python := range []string{"python3", "/usr/bin/python3"} {
		if exec.CommandContext(t.Context(), python, "-c", "import redis").Run() == nil {
			return python
		}
	}
	t.Fatal("python3 lacks redis-py; .ci/run installs it")
	return ""
}

func useRedisCLI(t *testing.T, url string) {
	prints := func(input, want string, args ...string) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		cmd := exec.CommandContext(ctx, "valkey-cli", append([]string{"--no-auth-warning", "-u", url}, args...)...)
		cmd.Stdin = strings.NewReader(input)
		if output, err := cmd.CombinedOutput(); err != nil || strings.Join(strings.Fields(string(output)), " ") != want {
			t.Errorf("valkey-cli %q printed %q, %v; want %q", args, output, err, want)
		}
	}
	prints("", "OK", "set", "greeting", "hello", "exat", "4000000000")
	prints("", "4000000000", "expiretime", "greeting")
	prints("", `1) "hello" 2) (nil)`, "-3", "--no-raw", "mget", "greeting", "absent")
	prints("set apple 10\nwatch apple\nmulti\ndecrby apple 3\nincrby zebra 3\nexec\n", "OK OK OK QUEUED QUEUED 7 3")
	prints("watch apple\nincr apple\nmulti\ndel apple\nexec\n", "OK (integer) 8 OK QUEUED (nil)", "--no-raw")
	prints("", "8 4", "--eval", saved(t, "return {redis.call('get', KEYS[1]), redis.call('incrby', KEYS[2], ARGV[1])}"), "apple", "zebra", ",", "1")
	var commands, keys []string
	for i := range 100 {
		keys = append(keys, fmt.Sprintf("page:%03d", i))
		commands = append(commands, "SET "+keys[i]+" v\r\n")
	}
	prints(strings.Join(commands, ""), "All data transferred. Waiting for the last reply... Last reply received from server. errors: 0, replies: 100", "--pipe")
	prints("", strings.Join(keys, " "), "--scan", "--pattern", "page:*")
	prints("yes", "OK", "-x", "set", "done")
}

func runValkeyBenchmark(t *testing.T, address string) {
	host, port, _ := net.SplitHostPort(address)
	output := mustRun(t, "", "valkey-benchmark", "-h", host, "-p", port, "-t", "set,get,incr,mset", "-n", "2000", "--csv")
	// Any warning or error would be a further line.
	tests := slicex.Map(slices.Collect(strings.Lines(output)), func(line string) string { return strings.Split(line, ",")[0] })
	if !slices.Equal(tests, []string{`"test"`, `"SET"`, `"GET"`, `"INCR"`, `"MSET (10 keys)"`}) {
		t.Errorf("valkey-benchmark printed:\n%s", output)
	}
	resptest.Dial(t, address).Want("GET counter:__rand_int__", "2000")
}

// useUpLimit has callers on all nodes use up a limit of 1,000, and calls midway while they do. They repeat no call.
func (c redisCluster) useUpLimit(t *testing.T, goredis, key string, midway func()) (admitted, failed int) {
	t.Helper()
	urls := slicex.Map(c.urls("limits"), func(url string) string { return url + "?max_retries=-1" })
	cmd := exec.CommandContext(t.Context(), goredis, append([]string{"limit", key}, urls...)...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	input, inputErr := cmd.StdinPipe()
	pipe, outputErr := cmd.StdoutPipe()
	if err := cmp.Or(inputErr, outputErr, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	output := bufio.NewReader(pipe)
	if line, _ := output.ReadString('\n'); line == "begun\n" {
		midway()
	}
	closeErr := input.Close()
	_, scanErr := fmt.Fscanln(output, &admitted, &failed)
	if err := cmp.Or(cmd.Wait(), closeErr, scanErr); err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}
	return admitted, failed
}

func (c redisCluster) leaderOf(t *testing.T, tenant, key string) *process {
	t.Helper()
	own := c.in(t)
	type node struct {
		ID      uint64
		Address string
	}
	nodes, at := decode[struct{ Nodes []node }](own, "status").Nodes, -1
	eventually(t, key+" has a leader", func() bool {
		leader := decode[struct{ Partition struct{ Leader uint64 } }](own, "explain", key, "--tenant", tenant).Partition.Leader
		at = slices.IndexFunc(c.nodes, func(p *process) bool { return slices.Contains(nodes, node{leader, p.address}) })
		return at >= 0
	})
	return c.nodes[at]
}
