package testcluster

import (
	"io"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/node"
	"github.com/heatsink-kv/heatsink/internal/rpc"
)

// Machines start, stop and crash the nodes, and keep their disks and logs between runs.
type Machines struct {
	t       testing.TB
	options options
	network *Network
	ports   sync.WaitGroup
	closing sync.WaitGroup // crashed nodes that are being shut down

	mu      sync.Mutex
	all     []*machine
	traps   []*Trap
	fatals  int
	sockets []io.Closer // closed when the test ends
}

// machine is the part of a node that lasts through crashes: its address, log and disk.
type machine struct {
	port *port
	logs *logBuffer
	conn *grpc.ClientConn

	// Guarded by Machines.mu.
	disk *vfs.MemFS
	run  *run            // nil while the node is down
	id   keyspace.NodeID // as of its last run
}

// run is one run of a node, from its start until it stops or crashes.
type run struct {
	endpoint *endpoint
	started  chan struct{} // closed once node is set, or never will be
	node     *node.Node
}

// add makes one more machine, with an empty disk, and returns its index.
func (ms *Machines) add() int {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	m := &machine{logs: new(logBuffer), disk: vfs.NewCrashableMem()}
	m.port, m.conn = ms.listen(len(ms.all))
	ms.all = append(ms.all, m)
	return len(ms.all) - 1
}

// listen opens a port for a machine and connects to it. The caller holds mu.
func (ms *Machines) listen(i int) (*port, *grpc.ClientConn) {
	port, err := ms.network.listen(i)
	if err != nil {
		ms.t.Fatal(err)
	}
	ms.ports.Go(port.serve)
	conn, err := grpc.NewClient(rpc.Target(port.listener.Addr().String()), rpc.DialOptions()...)
	if err != nil {
		ms.t.Fatal(err)
	}
	ms.sockets = append(ms.sockets, conn, port.listener)
	return port, conn
}

func (ms *Machines) machine(i int) *machine {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return ms.all[i]
}

// Restart starts a node that is down, without waiting until it is ready.
func (ms *Machines) Restart(i int) {
	ms.t.Helper()
	m := ms.machine(i)
	ms.mu.Lock()
	if m.run != nil {
		ms.mu.Unlock()
		return
	}
	r := &run{endpoint: m.port.attach(), started: make(chan struct{})}
	m.run = r
	disk := m.disk
	ms.mu.Unlock()

	// A fault may park the goroutine that starts the node.
	failed := make(chan error, 1)
	config := ms.config(i, r, disk)
	go func() {
		n, err := node.Start(config)
		r.node = n
		close(r.started)
		failed <- err
	}()
	select {
	case err := <-failed:
		if err != nil {
			ms.crash(i, r)
			ms.t.Errorf("start node index %d: %v", i, err)
		}
	case <-r.endpoint.closed:
	}
}

func (ms *Machines) config(i int, r *run, disk vfs.FS) node.Config {
	config := node.Config{
		DataDir:     "data",
		Join:        ms.Endpoints(),
		MemoryBytes: 128 << 20,
		Logger:      slog.New(slog.NewTextHandler(ms.machine(i).logs, nil)),
		Restart:     func() error { ms.powerCycle(i, r); return nil },
		Seams: node.Seams{
			FS:          disk,
			CPUWait:     func() time.Duration { return 0 }, // the process's own is mostly that of other tests
			Listener:    r.endpoint,
			DialOptions: []grpc.DialOption{grpc.WithContextDialer(r.endpoint.dial)},
			Fatal:       func(err error) { ms.fatal(i, r, err) },
			Reached:     func(point string) { ms.reached(i, r, point) },
		},
	}

	for _, configure := range ms.options.configure {
		configure(i, &config)
	}
	return config
}

// Stop shuts a node down as SIGTERM does.
func (ms *Machines) Stop(i int) {
	ms.t.Helper()
	n := ms.Node(i)
	if n == nil {
		return
	}
	n.HandOver(withTimeout(ms.t))
	if err := n.Close(); err != nil {
		ms.t.Errorf("stop node index %d: %v", i, err)
	}
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if m := ms.all[i]; m.run != nil && m.run.current() == n {
		m.run.endpoint.detach()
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

func (ms *Machines) close() {
	if ms.t.Failed() {
		ms.dumpLogs()
	}
	for i := range ms.Size() {
		ms.Crash(i)
	}
	for _, socket := range ms.sockets {
		_ = socket.Close()
	}
	ms.ports.Wait()
	if ms.Fatals() > 0 {
		return // a node whose disk failed has a goroutine parked for good
	}
	closed := make(chan struct{})
	go func() {
		ms.closing.Wait()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(Timeout):
		ms.t.Errorf("a node did not shut down in %s:\n%s", Timeout, goroutines())
	}
}

// Size returns the number of nodes, running or not.
func (ms *Machines) Size() int {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return len(ms.all)
}

// Address returns where a node listens.
func (ms *Machines) Address(i int) string { return ms.machine(i).port.listener.Addr().String() }

// Endpoints returns the addresses of all nodes, by index.
func (ms *Machines) Endpoints() []string {
	endpoints := make([]string, ms.Size())
	for i := range endpoints {
		endpoints[i] = ms.Address(i)
	}
	return endpoints
}

// Running reports whether a node has been started and not stopped or crashed.
func (ms *Machines) Running(i int) bool {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return ms.all[i].run != nil
}

// Node returns a running node, or else nil.
func (ms *Machines) Node(i int) *node.Node {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if r := ms.all[i].run; r != nil {
		return r.current()
	}
	return nil
}

// ID returns a node's id, which is 0 until it has joined.
func (ms *Machines) ID(i int) keyspace.NodeID {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return ms.all[i].nodeID()
}

func (m *machine) nodeID() keyspace.NodeID {
	if m.run != nil && m.run.current() != nil {
		m.id = m.run.current().ID()
	}
	return m.id
}

// Index returns the index of the node with an id, or -1.
func (ms *Machines) Index(id keyspace.NodeID) int {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return slices.IndexFunc(ms.all, func(m *machine) bool { return id != 0 && m.nodeID() == id })
}

// Readdress gives a node that is down a new address. Nothing answers at the old one.
func (ms *Machines) Readdress(i int) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	moved := *ms.all[i] // a copy, because port and conn are read without the lock
	moved.port, moved.conn = ms.listen(i)
	ms.all[i] = &moved
}

// Conn returns the connection to a node, for plain gRPC calls.
func (ms *Machines) Conn(i int) *grpc.ClientConn { return ms.machine(i).conn }
