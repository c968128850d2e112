package testcluster

import (
	"fmt"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/internal/node"
)

// Crash cuts the power to some nodes, all at once. They lose what they had not
// synced or, with TornWrites, a part of it.
func (c *Cluster) Crash(nodes ...int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.powerOff(nodes...)
}

// Wipe crashes a node and leaves it an empty disk.
func (c *Cluster) Wipe(i int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.powerOff(i)
	c.machines[i].disk, c.machines[i].id = vfs.NewCrashableMem(), 0
}

// crash ends one run of a node, unless that is over already.
func (c *Cluster) crash(i int, r *run) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.machines[i].run == r {
		c.powerOff(i)
	}
}

// powerOff silences the nodes before it copies their disks, or one could
// acknowledge a write that the copy lacks. What is left of them runs on, unheard
// and on a disk that nobody will read, until it has been shut down. The caller
// holds mu.
func (c *Cluster) powerOff(nodes ...int) {
	for _, i := range nodes {
		if r := c.machines[i].run; r != nil {
			r.plug.pull()
		}
	}
	for _, i := range nodes {
		m := c.machines[i]
		r := m.run
		if r == nil {
			continue
		}
		m.id = m.nodeID()
		cut := c.nextCut()
		m.disk, m.run = m.disk.CrashClone(cut), nil
		_, _ = fmt.Fprintf(m.logs, "time=%s crashed, keeping %d%% of what was not synced\n", time.Now().Format(logTime), cut.UnsyncedDataPercent)
		c.closing.Go(func() {
			if <-r.started; r.node != nil {
				_ = r.node.Close()
			}
		})
	}
}

// nextCut says what a power cut leaves of one disk. The caller holds mu.
func (c *Cluster) nextCut() vfs.CrashCloneCfg {
	random := c.options.tearing
	if random == nil {
		return vfs.CrashCloneCfg{}
	}
	return vfs.CrashCloneCfg{UnsyncedDataPercent: 10 + random.IntN(90), RNG: random}
}

// fatal stands in for the exit of a node whose disk has failed.
func (c *Cluster) fatal(i int, r *run, err error) {
	_, _ = fmt.Fprintf(c.machine(i).logs, "time=%s fatal: %v\n", time.Now().Format(logTime), err)
	c.mu.Lock()
	c.fatals++
	c.mu.Unlock()
	c.crash(i, r)
	select {}
}

// Fatals returns how often a node has given up on its disk.
func (c *Cluster) Fatals() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.fatals
}

// Trap is a crash that waits for a node to reach a named point.
type Trap struct {
	cluster *Cluster
	point   string
	nodes   []int
	fired   chan struct{}
	victim  int // set before fired is closed
}

// CrashAt crashes the first of some nodes, or else of all, that reaches one of
// node.CrashPoints.
func (c *Cluster) CrashAt(point string, nodes ...int) *Trap {
	c.t.Helper()
	if !slices.Contains(node.CrashPoints(), point) {
		c.t.Errorf("there is no crash point %q", point)
	}
	trap := &Trap{cluster: c, point: point, nodes: nodes, fired: make(chan struct{})}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.traps = append(c.traps, trap)
	return trap
}

// reached lets its caller go on after a crash, so that nothing hangs the shutdown.
func (c *Cluster) reached(i int, r *run, point string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	at := slices.IndexFunc(c.traps, func(t *Trap) bool {
		return t.point == point && (len(t.nodes) == 0 || slices.Contains(t.nodes, i))
	})
	if at < 0 || c.machines[i].run != r {
		return
	}
	trap := c.traps[at]
	c.traps = slices.Delete(c.traps, at, at+1)
	c.powerOff(i)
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
	t.cluster.t.Helper()
	t.cluster.Eventually("a node reaches "+t.point, func() bool { return t.Node() >= 0 })
	return t.victim
}

// Cancel disarms the trap.
func (t *Trap) Cancel() {
	c := t.cluster
	c.mu.Lock()
	defer c.mu.Unlock()
	c.traps = slices.DeleteFunc(c.traps, func(other *Trap) bool { return other == t })
}
