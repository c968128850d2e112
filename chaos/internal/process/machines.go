// Package process runs the nodes of a chaos run as real kvd processes on loopback.
// It signals only processes that it started, and they exit when it does.
package process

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
	"sync"
	"syscall"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/run"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/testkit/faultpipe"
)

// terminateTimeout is how long a node may take to obey SIGTERM.
const terminateTimeout = 20 * time.Second

// Machines implements run.Machines and run.Processes.
type Machines struct {
	kvd, dir, proxy string
	respFlags       []string
	waiting         sync.WaitGroup

	mu       sync.Mutex
	machines []*machine
	exits    []run.Exit
	reached  chan int // nil while no trap is set
}

// machine is the part of a node that lasts through restarts: its address, log and faults. It is
// guarded by Machines.mu.
type machine struct {
	address string
	// socket stays open while the node is down, so that nobody else gets the port.
	socket  *os.File
	log     *os.File
	faults  faultpipe.Faults
	process *process // nil while the node is down
}

// New makes machines that are still switched off. Logs and data go into dir.
func New(kvd, dir, proxy string, count int) (*Machines, error) {
	m := &Machines{kvd: kvd, dir: dir, proxy: proxy, respFlags: respFlags(kvd)}
	for range count {
		if _, err := m.Add(); err != nil {
			m.Close()
			return nil, err
		}
	}
	return m, nil
}

// CrashPoints asks a kvd for its crash points, which also shows that it is one.
func CrashPoints(ctx context.Context, kvd string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, terminateTimeout)
	defer cancel()
	out, err := exec.CommandContext(ctx, kvd, faultpipe.Subcommand, "points").Output()
	points := strings.Fields(string(out))
	if err == nil && !slices.Contains(points, "step/recorded") {
		err = errors.New("it lists no crash points")
	}
	if err != nil {
		return nil, fmt.Errorf("%q is not a kvd that can run under chaos: %w", kvd, err)
	}
	return points, nil
}

// Add implements run.Machines.
func (m *Machines) Add() (int, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return 0, err
	}
	defer func() { _ = listener.Close() }()
	socket, err := listener.File()
	if err != nil {
		return 0, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	i := len(m.machines)
	log, err := os.OpenFile(m.logPath(i), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return 0, errors.Join(err, socket.Close())
	}
	m.machines = append(m.machines, &machine{address: listener.Addr().String(), socket: socket, log: log})
	return i, nil
}

func (m *Machines) logPath(i int) string { return filepath.Join(m.dir, run.Name(i)+".log") }

func (m *Machines) dataDir(i int) string { return filepath.Join(m.dir, "data", run.Name(i)) }

// Close kills all nodes and waits for them.
func (m *Machines) Close() {
	for i := range m.Addresses() {
		m.Kill(i)
	}
	m.waiting.Wait()
	for _, machine := range m.machines {
		_, _ = machine.socket.Close(), machine.log.Close()
	}
}

// RemoveData deletes the nodes' data directories, after Close.
func (m *Machines) RemoveData() error { return os.RemoveAll(filepath.Dir(m.dataDir(0))) }

// Addresses implements run.Machines.
func (m *Machines) Addresses() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.addresses()
}

func (m *Machines) addresses() []string {
	return slicex.Map(m.machines, func(m *machine) string { return m.address })
}

// Running implements run.Machines.
func (m *Machines) Running(i int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.machines[i].process != nil
}

// Exits implements run.Machines.
func (m *Machines) Exits() []run.Exit {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.exits)
}

// signal sends a signal to the machines that are running, and returns the processes that got it.
func (m *Machines) signal(signal os.Signal, machines ...int) []*process {
	m.mu.Lock()
	defer m.mu.Unlock()
	var signalled []*process
	for _, i := range machines {
		if p := m.machines[i].process; p != nil && p.cmd.Process.Signal(signal) == nil {
			m.machines[i].note("signal: %s", signal)
			p.signals = append(p.signals, signal)
			p.paused = signal == pauseSignal || p.paused && signal != resumeSignal
			signalled = append(signalled, p)
		}
	}
	return signalled
}

// Kill implements run.Machines.
func (m *Machines) Kill(machines ...int) {
	for _, p := range m.signal(os.Kill, machines...) {
		<-p.ended
	}
}

// Terminate implements run.Machines. A node that does not obey counts as an exit.
func (m *Machines) Terminate(i int) error {
	signalled := m.signal(syscall.SIGTERM, i)
	if len(signalled) == 0 {
		return errors.New("the node went down first")
	}
	select {
	case <-signalled[0].ended:
	case <-time.After(terminateTimeout):
		m.signal(syscall.SIGQUIT, i) // leaves its goroutines in the log
		<-signalled[0].ended
	}
	return nil
}

// Wipe implements run.Machines.
func (m *Machines) Wipe(i int) error {
	return m.changeDisk(i, "disk wiped", os.RemoveAll)
}

// changeDisk kills a node, and calls change with its data directory before it can start again.
func (m *Machines) changeDisk(i int, note string, change func(dir string) error) error {
	for {
		m.Kill(i)
		m.mu.Lock()
		if m.machines[i].process == nil { // or else it was restarted meanwhile
			defer m.mu.Unlock()
			m.machines[i].note("%s", note)
			return change(m.dataDir(i))
		}
		m.mu.Unlock()
	}
}

// Pause implements run.Processes.
func (m *Machines) Pause(i int) (resume func(), ok bool) {
	return func() { m.signal(resumeSignal, i) }, len(m.signal(pauseSignal, i)) > 0
}

// SetClock implements run.Processes. The clock stays wrong through a restart.
func (m *Machines) SetClock(i int, offset time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.machines[i].faults.ClockOffset = offset
	m.machines[i].note("clock offset: %s", offset)
	m.machines[i].sendFaults()
}

// Trap implements run.Machines.
func (m *Machines) Trap(point string, hold bool, machines ...int) (reached <-chan int, disarm func()) {
	arm := func(crashAt, holdAt string, reached chan int) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.reached = reached
		for _, i := range machines {
			m.machines[i].faults.CrashAt, m.machines[i].faults.HoldAt = crashAt, holdAt
			m.machines[i].sendFaults()
		}
	}
	first := make(chan int, 1)
	if hold {
		arm("", point, first)
	} else {
		arm(point, "", first)
	}
	return first, func() { arm("", "", nil) }
}

// reportReached tells the caller of Trap that a machine has reached the crash point. The caller
// holds mu.
func (m *Machines) reportReached(i int) {
	select {
	case m.reached <- i:
	default:
	}
}
