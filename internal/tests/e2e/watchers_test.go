//go:build system

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// nodeJSCopy is what watch.js prints.
type nodeJSCopy struct {
	Streams, Resets int
	Copy            map[string]string
}

// watchInNodeJS starts watch.js on the first node, and returns a function that reads its next line.
func (c *cluster) watchInNodeJS(prefix string) (next func() nodeJSCopy) {
	t, dir := c.t, c.t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/nodejs")))
	protos, err := filepath.Abs("../../../proto")
	must(t, err)
	install := exec.CommandContext(t.Context(), "npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline")
	install.Dir, install.Stderr = dir, os.Stderr
	must(t, install.Run())
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	cmd := exec.CommandContext(ctx, "node", append([]string{"watch.js", protos, prefix}, c.endpoints()...)...)
	cmd.Dir, cmd.Stderr = dir, os.Stderr
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { cancel(); _ = cmd.Wait() })
	lines := json.NewDecoder(stdout)
	return func() (printed nodeJSCopy) {
		must(t, lines.Decode(&printed))
		return printed
	}
}

func TestANodeJSClientKeepsAnExactCopy(t *testing.T) {
	c := startCluster(t, 4)
	c.ok("config", "set", "adaptive", "off")
	tenant, next := c.dial().Tenant("default"), c.watchInNodeJS("item/")
	last := next()
	during := func(step func()) {
		stop := syncx.Background(t.Context(), func(ctx context.Context) {
			for round := 0; round < 30 || ctx.Err() == nil; round++ {
				key := fmt.Sprint("item/", rand.IntN(90)+10)
				var err error
				if round%4 == 3 {
					_, err = tenant.Delete(t.Context(), key)
				} else {
					_, err = tenant.Put(t.Context(), key, []byte(strconv.Itoa(rand.Int())))
				}
				if syncx.Sleep(ctx, 2*time.Millisecond); err != nil {
					t.Error(err)
					return
				}
			}
		})
		defer stop()
		step()
		stop()
		want := map[string]string{}
		for item, err := range tenant.Scan(t.Context(), client.Prefix("item/")) {
			must(t, err)
			want[item.Key] = string(item.Value)
		}
		for last = next(); !maps.Equal(last.Copy, want); last = next() {
		}
	}
	type partition struct {
		ID       uint64
		Replicas []uint64
	}
	first := func() partition { return decode[[]partition](c, "partition", "list")[0] }
	during(func() { c.ok("partition", "split", "item/50") })
	during(func() { c.ok("partition", "merge", fmt.Sprint(first().ID)) })
	during(func() {
		p, spare := first(), uint64(1)
		for slices.Contains(p.Replicas, spare) {
			spare++
		}
		c.ok("partition", "move", fmt.Sprint(p.ID), "--from", fmt.Sprint(p.Replicas[0]), "--to", fmt.Sprint(spare))
	})
	during(c.nodes[0].kill)
	if last.Resets != 0 || last.Streams < 2 {
		t.Errorf("the watch took %d streams and %d resets; want a new stream and no reset", last.Streams, last.Resets)
	}
}

func TestTenThousandWatchersFitInMemoryThoughSomeNeverRead(t *testing.T) {
	const watchers, keys, memoryMiB = 10_000, 500, 512
	c := startCluster(t, 1, "--memory", fmt.Sprint(memoryMiB, "MiB"))
	tenant := c.dial().Tenant("default")
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var readers errgroup.Group
	var kv pb.KVClient
	for i := range watchers {
		if i%1000 == 0 {
			conn, err := grpc.NewClient(c.nodes[0].address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10))
			must(t, err)
			defer conn.Close()
			kv = pb.NewKVClient(conn)
		}
		// One in ten watches all keys, which is far more than its window takes, and never reads.
		request := &pb.WatchRequest{Key: fmt.Append(nil, "k", i%keys)}
		if i%10 == 0 {
			request = new(pb.WatchRequest)
		}
		stream, err := kv.Watch(ctx, request)
		if must(t, err); i%10 != 0 {
			readers.Go(func() error {
				for {
					if response, err := stream.Recv(); err != nil || len(response.Events) > 0 && string(response.Events[0].Value) == "last" {
						return err
					}
				}
			})
		}
	}
	for _, value := range [][]byte{make([]byte, 4<<10), make([]byte, 4<<10), []byte("last")} {
		var puts errgroup.Group
		for i := range keys {
			puts.Go(func() error {
				_, err := tenant.Put(ctx, fmt.Sprint("k", i), value)
				return err
			})
		}
		must(t, puts.Wait())
	}
	must(t, readers.Wait())
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.nodes[0].cmd.Process.Pid))
	must(t, err)
	peakKiB, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	if t.Logf("the node's memory peaked at %d MiB", peakKiB>>10); err != nil || peakKiB>>10 > memoryMiB {
		t.Errorf("that is more than --memory (%v)", err)
	}
}
