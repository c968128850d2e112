package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/rpc/streams"
	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const adminTimeout = 20 * time.Second

// callTimeout gives every call on a connection a deadline of at most adminTimeout.
var callTimeout = grpc.WithDefaultServiceConfig(fmt.Sprintf(`{"methodConfig": [{"name": [{}], "timeout": "%s"}]}`, adminTimeout))

// cluster is a set of kvd processes.
type cluster struct {
	servers
	conns workload.Conns
	admin pb.AdminClient // of the first node
	// direct gives the nodes' own addresses by those of their relays, if they have any.
	direct map[string]string
	relays []*relay
	resp   []string // the nodes' addresses for the Redis protocol, if they serve it
}

// startCluster founds a cluster in dir, or restarts the one that is there.
func (s *site) startCluster(kind store, dir string, nodes int) (_ *cluster, err error) {
	c := &cluster{direct: map[string]string{}}
	advertised := func(i int) string {
		if s.delayed {
			return s.address(2*nodes + i)
		}
		return s.address(2 * i)
	}
	for i := range nodes {
		args := []string{
			"--data-dir", nodeDir(dir, i), "--listen", s.address(2 * i), "--http", s.address(2*i + 1),
			"--memory", fmt.Sprintf("%dMiB", s.memoryMiB), "--advertise", advertised(i),
		}
		if s.resp {
			c.resp = append(c.resp, s.address(2*nodes+i))
			args = append(args, "--resp", c.resp[i])
		}
		if i > 0 {
			args = append(args, "--join", advertised(0))
		}
		if s.delayed {
			r, err := startRelay(advertised(i), s.address(2*i))
			if err != nil {
				return nil, errors.Join(err, c.stop())
			}
			c.relays, c.direct[advertised(i)] = append(c.relays, r), s.address(2*i)
		}
		if err := s.launch(&c.servers, s.address(2*i), s.program(kind), args...); err != nil {
			return nil, errors.Join(err, c.stop())
		}
	}
	if c.conns, err = workload.DialAll(c.addresses(), append(rpc.DialOptions(), callTimeout)...); err != nil {
		return nil, errors.Join(err, c.stop())
	}
	c.admin = pb.NewAdminClient(c.conns[0])
	return c, nil
}

func nodeDir(dir string, node int) string { return filepath.Join(dir, "node-"+strconv.Itoa(node)) }

func (c *cluster) stop() error {
	c.kill()
	err := c.conns.Close()
	for _, r := range c.relays {
		err = errors.Join(err, r.stop())
	}
	return err
}

// dialer opens Go clients. They bypass any relays, so only the links between nodes are delayed.
func (c *cluster) dialer() workload.Dialer {
	return workload.Stream(c.addresses(), client.WithDialOptions(grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", cmp.Or(c.direct[address], address))
	})))
}

// split turns adaptation off, and splits the workload's keys into equal partitions. It leaves
// their placement to the cluster, since a move by hand would pin its partition. If the
// tenant is hashed, each partition is one lane.
func (c *cluster) split(ctx context.Context, w *workload.Workload, partitions int, hashed bool) error {
	err := c.set(ctx, "adaptive", "off")
	for i := 1; i < partitions && err == nil; i++ {
		tenant, key := w.Cut(i, partitions)
		request := &pb.SplitPartitionRequest{Tenant: tenant, Key: []byte(key)}
		if hashed {
			request.Key, request.Lane = nil, uint32(1+i)
		}
		if _, err = streams.Collect(c.admin.SplitPartition(ctx, request)); err != nil {
			err = fmt.Errorf("split at %q in lane %d: %w", request.Key, request.Lane, err)
		}
	}
	return err
}

// await waits until all nodes are up, healthy and taking no steps. The layout must also be right:
// amiss says what is wrong with it, or returns "".
func (c *cluster) await(ctx context.Context, amiss func(*pb.StatusResponse) string) error {
	return c.awaitReady(ctx, func(ctx context.Context) error {
		switch s, err := c.status(ctx); {
		case err != nil:
			return err
		case len(s.Nodes) != len(c.servers):
			return fmt.Errorf("%d of %d nodes have joined", len(s.Nodes), len(c.servers))
		case !s.Healthy || len(s.Steps) > 0:
			return errors.New("still at work: " + strings.Join(append(s.Problems, s.Steps...), "; "))
		case amiss(s) != "":
			return errors.New(amiss(s))
		}
		return nil
	})
}

func anyLayout(*pb.StatusResponse) string { return "" }

// replicated requires every node to hold every partition, as each of three nodes should.
func replicated(s *pb.StatusResponse) string {
	for _, node := range s.Nodes {
		if node.Replicas != s.Partitions {
			return fmt.Sprintf("node %d has %d of %d partitions", node.Id, node.Replicas, s.Partitions)
		}
	}
	return ""
}

func (c *cluster) set(ctx context.Context, name, value string) error {
	_, err := c.admin.SetSetting(ctx, &pb.SetSettingRequest{Name: name, Value: value})
	return err
}

// configure gives the cluster a side's settings.
func (c *cluster) configure(ctx context.Context, s side) error {
	if s.setting != "" {
		if err := c.set(ctx, s.setting, s.value); err != nil {
			return err
		}
	}
	if s.adaptive {
		return c.set(ctx, "adaptive", "on")
	}
	return c.set(ctx, "adaptive", "off")
}

func (c *cluster) status(ctx context.Context) (*pb.StatusResponse, error) {
	return c.admin.Status(ctx, &pb.StatusRequest{})
}

// shares returns each node's share of the operations, in the order of the cluster's processes.
func (c *cluster) shares(status *pb.StatusResponse) []float64 {
	total := 0.0
	for _, node := range status.GetNodes() {
		total += node.OpsPerS
	}
	shares := make([]float64, len(c.servers))
	for _, node := range status.GetNodes() {
		if i := slices.Index(c.addresses(), node.Address); i >= 0 && total > 0 {
			shares[i] = *finite(node.OpsPerS / total)
		}
	}
	return shares
}

// balance turns adaptation on, and lets the cluster share out the even load that is running.
// It returns once the shares have been nearly equal for hold, with no step under way. After
// longest it says that they are not, and returns too: that layout is what users would have.
func (c *cluster) balance(ctx context.Context, hold, longest time.Duration) error {
	const poll, mostOverMean = 500 * time.Millisecond, 1.25
	err := c.set(ctx, "adaptive", "on")
	for began, since := time.Now(), time.Now(); err == nil && time.Since(since) < hold; err = cmp.Or(err, sleep(ctx, poll)) {
		var status *pb.StatusResponse
		status, err = c.status(ctx)
		shares := c.shares(status)
		if len(status.GetSteps()) > 0 || slices.Max(shares)*float64(len(shares)) > mostOverMean {
			since = time.Now()
		}
		if time.Since(began) > longest {
			progressf("  after %s of even load, the nodes' shares are still %s", longest, formatShares(shares))
			break
		}
	}
	return err
}

// salted reports whether any counter has stripes.
func (c *cluster) salted(ctx context.Context) (bool, error) {
	list, err := c.admin.ListPartitions(ctx, &pb.ListPartitionsRequest{})
	return slices.ContainsFunc(list.GetPartitions(), func(p *pb.PartitionStatus) bool { return len(p.Salts) > 0 }), err
}
