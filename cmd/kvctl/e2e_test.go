//go:build unix

package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/client"
)

// devCluster is a running `kvd dev`.
type devCluster struct {
	endpoints []string
	pids      []int
	ids       []string
	exited    chan struct{}
}

var devNodeLine = regexp.MustCompile(`^\s+(\S+)\s+(127\.0\.0\.1:\d+)\s+\S+\s+(\d+)$`)

func startDev(t *testing.T, kvd, dir string, basePort int) *devCluster {
	t.Helper()
	cmd := exec.Command(kvd, "dev", "--data-dir", dir, "--base-port", strconv.Itoa(basePort))
	printed, stdout := io.Pipe()
	cmd.Stdout, cmd.Stderr = stdout, stdout
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	d := &devCluster{exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // it fails once all its nodes are killed
		_ = stdout.Close()
		close(d.exited)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGINT)
		<-d.exited
	})
	lines := bufio.NewScanner(printed)
	for len(d.pids) < 3 && lines.Scan() {
		t.Log(lines.Text())
		if m := devNodeLine.FindStringSubmatch(lines.Text()); m != nil {
			pid, _ := strconv.Atoi(m[3])
			d.ids, d.endpoints, d.pids = append(d.ids, m[1]), append(d.endpoints, m[2]), append(d.pids, pid)
		}
	}
	go func() { _, _ = io.Copy(io.Discard, printed) }()
	if len(d.pids) < 3 {
		t.Fatal("kvd dev did not list three nodes")
	}
	return d
}

// kill is kill -9 for the nodes whose ids are chosen.
func (d *devCluster) kill(t *testing.T, chosen func(id string) bool) {
	t.Helper()
	killed := 0
	for i, pid := range d.pids {
		if chosen(d.ids[i]) {
			if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
				t.Fatal(err)
			}
			killed++
		}
	}
	if killed == 0 {
		t.Fatalf("none of nodes %v was chosen", d.ids)
	}
}

// freePorts finds a run of free ports below those that connections are given, so
// that they are still free after a restart.
func freePorts(t *testing.T, n int) int {
	for range 100 {
		base, free := 20000+rand.IntN(10000), 0
		for i := range n {
			if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", base+i)); err == nil {
				_ = listener.Close()
				free++
			}
		}
		if free == n {
			return base
		}
	}
	t.Fatal("no free ports")
	return 0
}

// ledger is writers that each put a new key and increment a shared counter, in turn.
type ledger struct {
	rounds  [16]atomic.Int64 // acknowledged, by writer
	stop    atomic.Bool
	writers sync.WaitGroup
}

func ledgerKey(writer int, round int64) string { return fmt.Sprintf("entry/%02d/%08d", writer, round) }

func (l *ledger) start(t *testing.T, tenant client.Tenant) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(func() {
		cancel()
		l.writers.Wait()
	})
	for writer := range l.rounds {
		l.writers.Go(func() {
			for round := int64(0); !l.stop.Load(); round = l.rounds[writer].Add(1) {
				key := ledgerKey(writer, round)
				_, err := tenant.Put(ctx, key, []byte(key), client.IfVersion(0))
				if err == nil {
					_, err = tenant.Increment(ctx, "total", 1)
				}
				if err != nil {
					t.Errorf("%s: %v", key, err)
					return
				}
			}
		})
	}
}

// awaitProgress returns once every writer has done some more rounds.
func (l *ledger) awaitProgress(t *testing.T) {
	t.Helper()
	for writer := range l.rounds {
		for goal := l.rounds[writer].Load() + 3; l.rounds[writer].Load() < goal; time.Sleep(time.Millisecond) {
			if t.Failed() {
				t.FailNow()
			}
		}
	}
}

func TestKilledProcessesLoseNothingAndRepeatNothing(t *testing.T) {
	t.Parallel()
	kvd, dir, basePort := filepath.Join(t.TempDir(), "kvd"), t.TempDir(), freePorts(t, 6)
	if output, err := exec.Command("go", "build", "-o", kvd, "../kvd").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	dev := startDev(t, kvd, dir, basePort)
	s := shell{t: t, endpoints: dev.endpoints}
	s.ok("config set adaptive off") // so that the leader that is looked up is the one killed
	s.ok("partition split entry/08")
	c, err := client.Dial(t.Context(), dev.endpoints)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	var l ledger
	l.start(t, c.Tenant(""))
	l.awaitProgress(t)

	leader := fmt.Sprint(decode[[]object](s, "partition list")[1]["leader"])
	dev.kill(t, func(id string) bool { return id == leader })
	l.awaitProgress(t)
	dev.kill(t, func(id string) bool { return id != leader })
	<-dev.exited
	dev = startDev(t, kvd, dir, basePort)
	l.awaitProgress(t)
	dev.kill(t, func(string) bool { return true })
	<-dev.exited
	startDev(t, kvd, dir, basePort)
	l.awaitProgress(t)
	l.stop.Store(true)
	l.writers.Wait()

	entries, total := decode[[]struct{ Key, Value string }](s, "scan --prefix entry/"), 0
	for writer := range l.rounds {
		for round := range l.rounds[writer].Load() {
			if key := ledgerKey(writer, round); total >= len(entries) || entries[total].Key != key || entries[total].Value != key {
				t.Fatalf("%s was acknowledged and lost", key)
			}
			total++
		}
	}
	s.prints("get total", strconv.Itoa(total))
	s.ok("verify")
}
