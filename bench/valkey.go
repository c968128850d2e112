package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gomodule/redigo/redis"
	"github.com/mna/redisc"

	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
)

const valkeyProgram = "valkey-server"

// needValkey fails before anything is measured, and not in the middle.
func needValkey(chosen []incident) error {
	for _, in := range chosen {
		if slices.ContainsFunc(in.sides(), func(s side) bool { return s.store == valkey }) {
			if _, err := exec.LookPath(valkeyProgram); err != nil {
				return fmt.Errorf("%w; install Valkey, or choose other --rows than valkey", err)
			}
		}
	}
	return nil
}

// startValkey starts servers that sync every write, and calls join until they form one store.
// The caller kills them, even if there is an error.
func (s *site) startValkey(ctx context.Context, dir string, nodes int, flags func(i int) []string, join func(servers) error) (started servers, _ error) {
	for i := range nodes {
		host, port, _ := net.SplitHostPort(s.address(2 * i))
		own := filepath.Join(dir, port)
		if err := os.MkdirAll(own, 0o700); err != nil {
			return started, err
		}
		args := append([]string{"--bind", host, "--port", port, "--dir", own, "--save", "", "--appendonly", "yes", "--appendfsync", "always"}, flags(i)...)
		if err := s.launch(&started, s.address(2*i), valkeyProgram, args...); err != nil {
			return nil, err
		}
	}
	return started, started.awaitReady(ctx, func(context.Context) error { return join(started) })
}

// startValkeyReplicas starts a primary, which comes first, and its replicas.
func (s *site) startValkeyReplicas(ctx context.Context, dir string) (servers, error) {
	flags := func(i int) []string {
		if i == 0 {
			return []string{"--repl-diskless-sync-delay", "0"}
		}
		host, port, _ := net.SplitHostPort(s.address(0))
		return []string{"--replicaof", host, port}
	}
	return s.startValkey(ctx, dir, peerNodes, flags, func(started servers) error {
		info, err := redis.String(valkeyDo(started[0].address, "INFO", "replication"))
		if err == nil && strings.Count(info, "state=online") != peerNodes-1 {
			return errors.New("the replicas are not online")
		}
		return err
	})
}

// startValkeyCluster starts primaries with equal runs of slots, and no replicas.
func (s *site) startValkeyCluster(ctx context.Context, dir string, nodes int) (servers, error) {
	busPort := func(i int) string { return fmt.Sprint(s.basePort + 2*i + 1) }
	flags := func(i int) []string { return []string{"--cluster-enabled", "yes", "--cluster-port", busPort(i)} }
	firstSlot := func(i int) int { return (i*redisc.HashSlots + nodes - 1) / nodes }
	joined := 0
	return s.startValkey(ctx, dir, nodes, flags, func(started servers) error {
		for ; joined < nodes; joined++ {
			host, port, _ := net.SplitHostPort(started[0].address)
			if _, err := valkeyDo(started[joined].address, "CLUSTER", "MEET", host, port, busPort(0)); err != nil {
				return err
			}
			if _, err := valkeyDo(started[joined].address, "CLUSTER", "ADDSLOTSRANGE", firstSlot(joined), firstSlot(joined+1)-1); err != nil {
				return err
			}
		}
		for _, p := range started {
			if info, err := redis.String(valkeyDo(p.address, "CLUSTER", "INFO")); err != nil || !strings.Contains(info, "cluster_state:ok") {
				return errors.Join(err, errors.New("the slots are not all known"))
			}
		}
		return nil
	})
}

func dialValkey(address string, options ...redis.DialOption) (redis.Conn, error) {
	return redis.Dial("tcp", address, append(options, redis.DialReadTimeout(adminTimeout), redis.DialWriteTimeout(adminTimeout))...)
}

func valkeyDo(address, command string, args ...any) (any, error) {
	conn, err := dialValkey(address)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	return conn.Do(command, args...)
}

// valkeyChecks are for the incidents on one key. That cluster does less than Heatsink, since it
// has no replicas.
func valkeyChecks(b bound) []check {
	s := side{name: "Valkey Cluster", store: valkey, nodes: cappedNodes}
	versus := ratio("valkey", "throughput ÷ Valkey Cluster without replicas", adapted, s, 1)
	versus.bound = b
	return []check{comparison(overEven("valkey", "Valkey Cluster's throughput ÷ its even load", s, 0)), versus}
}

// runValkeyTrial is runTrial for a capped Valkey Cluster.
func (l *cappedRig) runValkeyTrial(ctx context.Context, w *workload.Workload, in incident, s side) (t trial, err error) {
	dir := filepath.Join(l.dir, "valkey")
	if err := os.RemoveAll(dir); err != nil {
		return t, err
	}
	nodes, err := l.startValkeyCluster(ctx, dir, s.nodes)
	defer func() { err = nodes.explain(err); nodes.kill() }()
	if err != nil {
		return t, err
	}
	dial := valkeyDialer(nodes.addresses(), w.Keys(), valkeyOptions{connections: 1, depth: longestPipeline})
	if _, err := load(ctx, dial, w); err != nil {
		return t, err
	}
	return l.drive(ctx, w, dial, workload.Options{}, func(d *driver) (t trial, err error) {
		syncx.Sleep(ctx, leadIn) // measuring fails if the context has ended
		if t.even, err = l.measure(ctx, d.run.Completed, l.options.before); err != nil {
			return t, err
		}
		d.run.BeginIncident()
		t.period, err = l.measure(ctx, d.run.Completed, l.options.duration(in))
		return t, err
	})
}
