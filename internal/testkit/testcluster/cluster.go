// Package testcluster runs a cluster inside a test's process: real nodes with
// real gRPC on loopback, on in-memory disks that can lose what was not synced.
//
// Nodes are named by index, from 0. A node keeps its index and address through
// restarts and wipes, while its id changes with a wipe. All methods are safe for
// concurrent use; those that wait fail the test when Timeout runs out.
package testcluster

import (
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/node"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Timeout is how long a test waits for anything.
const Timeout = 30 * time.Second

// Cluster is a running cluster, which stops when its test ends.
type Cluster struct {
	t       testing.TB
	options options
	network *network
	ports   sync.WaitGroup
	closing sync.WaitGroup // crashed nodes that are being shut down

	mu       sync.Mutex
	machines []*machine
	traps    []*Trap
	fatals   int
}

// machine is what outlives a node's crashes.
type machine struct {
	port *port
	logs *logBuffer
	conn *grpc.ClientConn

	// Guarded by Cluster.mu.
	disk *vfs.MemFS
	run  *run            // nil while the node is down
	id   keyspace.NodeID // as of its last run
}

// run is one life of a node, from start to stop or crash.
type run struct {
	plug    *plug
	started chan struct{} // closed once node is set, or never will be
	node    *node.Node
}

// Start founds a cluster and waits until it is healthy.
func Start(t testing.TB, nodes int, opts ...Option) *Cluster {
	t.Helper()
	c := Boot(t, nodes, opts...)
	if _, err := c.AdminAt(0).Init(c.context(), &pb.InitRequest{}); err != nil {
		t.Fatalf("init: %v", err)
	}
	for _, setting := range c.options.settings {
		c.Set(setting.GetName(), setting.GetValue())
	}
	c.WaitHealthy()
	return c
}

// Boot starts nodes that name each other with --join, and so wait for an init.
func Boot(t testing.TB, nodes int, opts ...Option) *Cluster {
	t.Helper()
	c := &Cluster{t: t, network: newNetwork()}
	for _, opt := range opts {
		opt(&c.options)
	}
	t.Cleanup(c.close)
	for range nodes {
		c.addMachine()
	}
	for i := range nodes {
		c.Restart(i)
	}
	return c
}

// Add starts a new node, waits until it has joined, and returns its index.
func (c *Cluster) Add() int {
	c.t.Helper()
	i := c.addMachine()
	c.Restart(i)
	c.Eventually(fmt.Sprintf("node index %d joins or goes down", i), func() bool {
		n := c.Node(i)
		return c.ID(i) != 0 || !c.Running(i) || n != nil && n.Err() != nil
	})
	return i
}

func (c *Cluster) addMachine() int {
	c.t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	i := len(c.machines)
	port, err := c.network.listen(i)
	if err != nil {
		c.t.Fatal(err)
	}
	c.ports.Go(port.serve)
	c.machines = append(c.machines, &machine{port: port, logs: new(logBuffer), conn: c.dial(port), disk: vfs.NewCrashableMem()})
	return i
}

func (c *Cluster) machine(i int) *machine {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.machines[i]
}

// Restart starts a node that is down, without waiting until it is ready.
func (c *Cluster) Restart(i int) {
	c.t.Helper()
	m := c.machine(i)
	c.mu.Lock()
	if m.run != nil {
		c.mu.Unlock()
		return
	}
	r := &run{plug: m.port.plugIn(), started: make(chan struct{})}
	m.run = r
	disk := m.disk
	c.mu.Unlock()

	// A fault may park the goroutine that starts the node.
	failed := make(chan error, 1)
	config := c.config(i, r, disk)
	go func() {
		n, err := node.Start(config)
		r.node = n
		close(r.started)
		failed <- err
	}()
	select {
	case err := <-failed:
		if err != nil {
			c.crash(i, r)
			c.t.Errorf("start node index %d: %v", i, err)
		}
	case <-r.plug.closed:
	}
}

func (c *Cluster) config(i int, r *run, disk vfs.FS) node.Config {
	if c.options.wrapFS != nil {
		disk = c.options.wrapFS(i, disk)
	}
	config := node.Config{
		DataDir:     "data",
		Join:        c.Endpoints(),
		MemoryBytes: 128 << 20,
		Logger:      slog.New(slog.NewTextHandler(c.machine(i).logs, nil)),
		Seams: node.Seams{
			FS:          disk,
			Listener:    r.plug,
			DialOptions: []grpc.DialOption{grpc.WithContextDialer(r.plug.dial)},
			Fatal:       func(err error) { c.fatal(i, r, err) },
			Reached:     func(point string) { c.reached(i, r, point) },
		},
	}
	if zones := c.options.zones; len(zones) > 0 {
		config.Zone = zones[i%len(zones)]
	}
	for _, configure := range c.options.configure {
		configure(i, &config)
	}
	return config
}

// Stop shuts a node down as SIGTERM does.
func (c *Cluster) Stop(i int) {
	c.t.Helper()
	n := c.Node(i)
	if n == nil {
		return
	}
	n.HandOver(c.context())
	if err := n.Close(); err != nil {
		c.t.Errorf("stop node index %d: %v", i, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.machines[i]; m.run != nil && m.run.current() == n {
		m.run.plug.pull()
		m.id, m.run = n.ID(), nil
	}
}

// current returns the node, or nil while it starts.
func (r *run) current() *node.Node {
	select {
	case <-r.started:
		return r.node
	default:
		return nil
	}
}

func (c *Cluster) close() {
	if c.t.Failed() {
		c.dumpLogs()
	}
	all := make([]int, c.Size())
	for i := range all {
		all[i] = i
	}
	c.Crash(all...)
	for _, i := range all {
		_ = c.machine(i).conn.Close()
		_ = c.machine(i).port.listener.Close()
	}
	c.ports.Wait()
	if c.Fatals() > 0 {
		return // a node whose disk failed has a goroutine parked for good
	}
	closed := make(chan struct{})
	go func() {
		c.closing.Wait()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(Timeout):
		c.t.Errorf("a node did not shut down in %s:\n%s", Timeout, goroutines())
	}
}

// Size returns the number of nodes, running or not.
func (c *Cluster) Size() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.machines)
}

// Address returns where a node listens.
func (c *Cluster) Address(i int) string { return c.machine(i).port.listener.Addr().String() }

// Endpoints returns the addresses of all nodes, by index.
func (c *Cluster) Endpoints() []string {
	endpoints := make([]string, c.Size())
	for i := range endpoints {
		endpoints[i] = c.Address(i)
	}
	return endpoints
}

// Running reports whether a node has been started and not stopped or crashed.
func (c *Cluster) Running(i int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.machines[i].run != nil
}

// Node returns a running node, or else nil.
func (c *Cluster) Node(i int) *node.Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r := c.machines[i].run; r != nil {
		return r.current()
	}
	return nil
}

// ID returns a node's id, which is 0 until it has joined.
func (c *Cluster) ID(i int) keyspace.NodeID {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.machines[i].nodeID()
}

func (m *machine) nodeID() keyspace.NodeID {
	if m.run != nil && m.run.current() != nil {
		m.id = m.run.current().ID()
	}
	return m.id
}

// Index returns the index of the node with an id, or -1.
func (c *Cluster) Index(id keyspace.NodeID) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.IndexFunc(c.machines, func(m *machine) bool { return id != 0 && m.nodeID() == id })
}
