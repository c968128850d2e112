package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/chaos/internal/process"
	"github.com/heatsink-kv/heatsink/chaos/internal/proxy"
	"github.com/heatsink-kv/heatsink/chaos/internal/run"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/testkit/faultpipe"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func eventually(t *testing.T, what string, try func(context.Context) error) {
	t.Helper()
	for deadline := time.Now().Add(testcluster.Timeout); ; time.Sleep(50 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		err := try(ctx)
		if cancel(); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s: %v", what, err)
		}
	}
}

func dial(t *testing.T, address string) *grpc.ClientConn {
	conn := must(grpc.NewClient("passthrough:///"+address, rpc.DialOptions()...))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func putEventually(t *testing.T, conn *grpc.ClientConn, value string) {
	t.Helper()
	eventually(t, "a put is done", func(ctx context.Context) error {
		_, err := pb.NewKVClient(conn).Put(ctx, &pb.PutRequest{Key: []byte("k"), Value: []byte(value), RequestId: value})
		return err
	})
}

func TestOrdinaryKvdTakesNoOrders(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{{"--chaos-name", "x"}, {faultpipe.Subcommand, "--data-dir", t.TempDir()}} {
		if out, err := exec.CommandContext(t.Context(), kvd(), args...).CombinedOutput(); err == nil || !strings.Contains(string(out), "chaos") {
			t.Errorf("kvd %v: %v, %s; want a refusal", args, err, out)
		}
	}

	// It gets the harness's orders and options in every way but the subcommand.
	log := must(os.Create(filepath.Join(t.TempDir(), "log")))
	defer func() { _ = log.Close() }()
	cmd := exec.CommandContext(t.Context(), kvd(), "--data-dir", t.TempDir(), "--listen", "127.0.0.1:0", "--http", "")
	cmd.Env, cmd.Stderr = append(os.Environ(), "HEATSINK_CHAOS_NAME=x"), log
	cmd.Stdin = strings.NewReader(string(must(json.Marshal(faultpipe.Faults{ClockOffset: 1000 * time.Hour, CrashAt: "append/before"}))))
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	var address [][]byte
	eventually(t, "it listens", func(context.Context) error {
		if address = regexp.MustCompile(`grpc=(\S+) `).FindSubmatch(must(os.ReadFile(log.Name()))); address == nil {
			return errors.New("its log names no address")
		}
		return nil
	})
	conn := dial(t, string(address[1]))
	putEventually(t, conn, "safe")
	if now := time.Unix(0, must(pb.NewRoutingClient(conn).Map(t.Context(), &pb.MapRequest{})).GetTime()); time.Until(now) > time.Hour {
		t.Errorf("its clock says %s", now)
	}
}

func TestProcessThatEndsByItselfIsReported(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	if err := os.WriteFile(dir+"/data", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	network := must(proxy.Listen())
	defer network.Close()
	machines := must(process.New(kvd(), dir, network.Address(), 1))
	defer machines.Close()
	machines.Start(0)
	eventually(t, "the exit is reported with its reason", func(context.Context) error {
		if exits := machines.Exits(); len(exits) != 1 || !strings.Contains(exits[0].Detail, "not a directory") {
			return fmt.Errorf("the exits are %v", exits)
		}
		return nil
	})
}

// processes is a healthy cluster of four, with one partition that stays put.
type processes struct {
	*process.Machines
	network   *proxy.Network
	conns     []*grpc.ClientConn
	machine   map[uint64]int // by node
	partition *pb.PartitionStatus
}

func startProcesses(t *testing.T) *processes {
	c := &processes{network: must(proxy.Listen()), machine: map[uint64]int{}}
	t.Cleanup(c.network.Close)
	c.Machines = must(process.New(kvd(), t.TempDir(), c.network.Address(), 4))
	t.Cleanup(c.Close)
	for i, address := range c.Addresses() {
		c.network.Up(proxy.Party(run.Name(i)), address)
		c.Start(i)
		c.conns = append(c.conns, dial(t, address))
	}
	admin := pb.NewAdminClient(c.conns[0])
	must(admin.Init(t.Context(), &pb.InitRequest{}, grpc.WaitForReady(true)))
	eventually(t, "the cluster is healthy", func(ctx context.Context) error {
		status, err := admin.Status(ctx, &pb.StatusRequest{})
		if !status.GetHealthy() || len(status.GetNodes()) < 4 || len(status.GetSteps()) > 0 {
			return errors.Join(err, fmt.Errorf("the status is %v", status))
		}
		for _, node := range status.GetNodes() {
			c.machine[node.GetId()] = slices.Index(c.Addresses(), node.GetAddress())
		}
		return nil
	})
	c.partition = must(admin.ListPartitions(t.Context(), &pb.ListPartitionsRequest{})).GetPartitions()[0]
	return c
}

// Only a real pause keeps a leader from noticing that time has passed. It wakes up
// cut off from the voters, with reads waiting, beside a non-voter that agrees with it.
func TestPausedLeaderNeverReturnsTheOldValue(t *testing.T) {
	t.Parallel()
	c := startProcesses(t)
	putEventually(t, c.conns[0], "old")
	voters := c.partition.GetReplicas()
	move := &pb.MovePartitionRequest{Partition: c.partition.GetId(), From: voters[0]}
	for node := range c.machine {
		if !slices.Contains(voters, node) {
			move.To = node
		}
	}
	reached, disarm := c.Trap("step/learner-added", true, 0, 1, 2, 3)
	defer disarm()
	must(pb.NewAdminClient(c.conns[0]).MovePartition(t.Context(), move))
	select {
	case <-reached:
	case <-time.After(testcluster.Timeout):
		t.Fatal("no learner was added")
	}
	leader, learner := c.machine[c.partition.GetLeader()], c.machine[move.To]
	stranded := []int{leader, learner}
	read := func(ctx context.Context, machine int) error {
		got, err := pb.NewKVClient(c.conns[machine]).Get(ctx, &pb.GetRequest{Key: []byte("k")})
		if err == nil && string(got.GetValue()) != "new" {
			t.Errorf("%s returned %q", run.Name(machine), got.GetValue())
		}
		return err
	}
	putEventually(t, c.conns[leader], "old") // a repeat, which opens the connections
	putEventually(t, c.conns[learner], "old")

	resume, _ := c.Pause(leader)
	inside := func(p proxy.Party) bool { return string(p) == run.Name(leader) || string(p) == run.Name(learner) }
	heal := c.network.Impose(&proxy.Rule{Hold: true, Matches: func(f proxy.Flow) bool { return inside(f.From) != inside(f.To) }})
	putEventually(t, c.conns[slices.IndexFunc([]int{0, 1, 2, 3}, func(i int) bool { return !slices.Contains(stranded, i) })], "new")

	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	var reading sync.WaitGroup
	for i := range 40 {
		if i == 20 {
			resume()
		}
		reading.Go(func() { _ = read(ctx, stranded[i%2]) })
		time.Sleep(5 * time.Millisecond)
	}
	reading.Wait()
	heal()
	for _, machine := range stranded {
		eventually(t, "it reads again", func(ctx context.Context) error { return read(ctx, machine) })
	}
}
