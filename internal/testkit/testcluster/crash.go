package testcluster

import (
	"fmt"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/internal/control/recovery"
	"github.com/heatsink-kv/heatsink/internal/node"
)

// Crash cuts the power to some nodes, all at once. They lose what they had not
// synced or, with TornWrites, a part of it.
func (ms *Machines) Crash(nodes ...int) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.powerOff(nodes...)
}

// Wipe crashes a node and leaves it an empty disk.
func (ms *Machines) Wipe(i int) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.powerOff(i)
	ms.all[i].disk, ms.all[i].id = vfs.NewCrashableMem(), 0
}

// crash ends one run of a node, unless that is over already.
func (ms *Machines) crash(i int, r *run) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if ms.all[i].run == r {
		ms.powerOff(i)
	}
}

// powerOff silences the nodes before it copies their disks, or one could
// acknowledge a write that the copy lacks. What is left of them runs on, unheard
// and on a disk that nobody will read, until it has been shut down. The caller
// holds mu.
func (ms *Machines) powerOff(nodes ...int) {
	for _, i := range nodes {
		if r := ms.all[i].run; r != nil {
			r.endpoint.detach()
		}
	}
	for _, i := range nodes {
		m := ms.all[i]
		r := m.run
		if r == nil {
			continue
		}
		m.id = m.nodeID()
		cut := ms.nextPowerCut()
		m.disk, m.run = m.disk.CrashClone(cut), nil
		_, _ = fmt.Fprintf(m.logs, "time=%s crashed, keeping %d%% of what was not synced\n", time.Now().Format(logTime), cut.UnsyncedDataPercent)
		ms.closing.Go(func() {
			if <-r.started; r.node != nil {
				_ = r.node.Close()
			}
		})
	}
}

// nextPowerCut says what a power cut leaves of one disk. The caller holds mu.
func (ms *Machines) nextPowerCut() vfs.CrashCloneCfg {
	random := ms.options.tearing
	if random == nil {
		return vfs.CrashCloneCfg{}
	}
	return vfs.CrashCloneCfg{UnsyncedDataPercent: 10 + random.IntN(90), RNG: random}
}

// fatal stands in for the exit of a node whose disk has failed.
func (ms *Machines) fatal(i int, r *run, err error) {
	_, _ = fmt.Fprintf(ms.machine(i).logs, "time=%s fatal: %v\n", time.Now().Format(logTime), err)
	ms.mu.Lock()
	ms.fatals++
	ms.mu.Unlock()
	ms.crash(i, r)
	select {}
}

// Fatals returns how often a node has given up on its disk.
func (ms *Machines) Fatals() int {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return ms.fatals
}

// Trap is a crash that waits for a node to reach a named point.
type Trap struct {
	machines *Machines
	point    string
	nodes    []int
	fired    chan struct{}
	victim   int // set before fired is closed
}

// CrashAt crashes the first of some nodes, or else of all, that reaches one of
// node.CrashPoints or recovery.CrashPoints.
func (ms *Machines) CrashAt(point string, nodes ...int) *Trap {
	ms.t.Helper()
	if !slices.Contains(slices.Concat(node.CrashPoints(), recovery.CrashPoints()), point) {
		ms.t.Errorf("there is no crash point %q", point)
	}
	trap := &Trap{machines: ms, point: point, nodes: nodes, fired: make(chan struct{})}
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.traps = append(ms.traps, trap)
	return trap
}

// reached crashes a node if a trap is set for this point. It returns even then, so that the node's
// goroutine does not hang its shutdown.
func (ms *Machines) reached(i int, r *run, point string) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	at := slices.IndexFunc(ms.traps, func(t *Trap) bool {
		return t.point == point && (len(t.nodes) == 0 || slices.Contains(t.nodes, i))
	})
	if at < 0 || ms.all[i].run != r {
		return
	}
	trap := ms.traps[at]
	ms.traps = slices.Delete(ms.traps, at, at+1)
	ms.powerOff(i)
	trap.victim = i
	close(trap.fired)
}

// Fired is closed once a node has crashed.
func (t *Trap) Fired() <-chan struct{} { return t.fired }

// Node returns the index of the node that crashed, or -1 if none has.
func (t *Trap) Node() int {
	select {
	case <-t.fired:
		return t.victim
	default:
		return -1
	}
}

// Wait returns the index of the node that crashed, and fails the test if none does.
func (t *Trap) Wait() int {
	t.machines.t.Helper()
	select {
	case <-t.fired:
	case <-time.After(Timeout):
		t.machines.t.Fatalf("waited %s in vain until a node reaches %s", Timeout, t.point)
	}
	return t.victim
}

// Cancel disarms the trap.
func (t *Trap) Cancel() {
	ms := t.machines
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.traps = slices.DeleteFunc(ms.traps, func(other *Trap) bool { return other == t })
}
