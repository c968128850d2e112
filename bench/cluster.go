package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/rpc"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const adminTimeout = 20 * time.Second

// cluster is a set of kvd processes.
type cluster struct {
	servers
	conn  *grpc.ClientConn
	admin pb.AdminClient
}

// startCluster founds a cluster in dir, or restarts the one that is there.
func (s *site) startCluster(dir string, nodes int) (*cluster, error) {
	conn, err := dialNode(s.address(0))
	if err != nil {
		return nil, err
	}
	c := &cluster{conn: conn, admin: pb.NewAdminClient(conn)}
	for i := range nodes {
		args := []string{
			"--data-dir", nodeDir(dir, i), "--listen", s.address(2 * i), "--http", s.address(2*i + 1),
			"--memory", fmt.Sprintf("%dMiB", s.memoryMiB),
		}
		if i > 0 {
			args = append(args, "--join", s.address(0))
		}
		if err := s.launch(&c.servers, s.address(2*i), s.kvd, args...); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
	}
	return c, nil
}

func nodeDir(dir string, node int) string { return filepath.Join(dir, "node-"+strconv.Itoa(node)) }

func dialNode(address string) (*grpc.ClientConn, error) {
	return grpc.NewClient(rpc.Target(address), rpc.DialOptions()...)
}

func (c *cluster) stop() error {
	c.kill()
	return c.conn.Close()
}

// await waits until all nodes are up, healthy and idle, and nothing else is amiss.
func (c *cluster) await(ctx context.Context, amiss func(*pb.StatusResponse) string) error {
	return c.awaitReady(ctx, func(ctx context.Context) error {
		switch s, err := c.admin.Status(ctx, &pb.StatusRequest{}); {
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

// replicated is for three nodes.
func replicated(s *pb.StatusResponse) string {
	for _, node := range s.Nodes {
		if node.Replicas != s.Partitions {
			return fmt.Sprintf("node %d has %d of %d partitions", node.Id, node.Replicas, s.Partitions)
		}
	}
	return ""
}

func (c *cluster) set(ctx context.Context, name, value string) error {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	_, err := c.admin.SetSetting(ctx, &pb.SetSettingRequest{Name: name, Value: value})
	return err
}
