package run

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/proxy"
)

// Machines run the nodes: as processes, or inside a test. They are named by index,
// from 0, and keep their addresses. All methods are safe for concurrent use.
type Machines interface {
	Addresses() []string
	// Add makes one more machine, with an empty disk.
	Add() (int, error)
	Running(i int) bool
	// Start does nothing to a machine that runs. One that fails to start is an exit.
	Start(i int)
	Kill(machines ...int)
	// Terminate shuts a node down in good order, and waits for that.
	Terminate(i int) error
	// Wipe kills a node and empties its disk.
	Wipe(i int) error
	// Trap arms a crash point until disarm is called, and sends the first machine to
	// reach it. That one crashes or, with hold, waits there. One trap is set at a time.
	Trap(point string, hold bool, machines ...int) (sprung <-chan int, disarm func())
	// Exits lists the nodes that ended without being asked to.
	Exits() []Exit
}

// Processes are Machines that can also be paused and given a wrong clock.
type Processes interface {
	// Pause reports false if the machine is not running.
	Pause(i int) (resume func(), ok bool)
	SetClock(i int, offset time.Duration)
}

// Disks are Machines whose disks can fail.
type Disks interface {
	// FailDisk gives a node an I/O error, and waits until it has stopped for that.
	FailDisk(ctx context.Context, i int, seed uint64) (what string, err error)
}

// Exit is the unplanned end of a node.
type Exit struct {
	Machine int
	At      time.Time
	Detail  string
}

// Name is what a machine is called in timelines, logs and at the proxy. It is not
// a node's id, which changes when the disk is wiped.
func Name(machine int) string { return fmt.Sprintf("kvd-%d", machine+1) }

func party(machine int) proxy.Party { return proxy.Party(Name(machine)) }

func clientParty(client int) proxy.Party { return proxy.Party(fmt.Sprintf("client-%d", client)) }

func (r *runner) clientDialer(client int) func(context.Context, string) (net.Conn, error) {
	return r.Network.Dialer(clientParty(client))
}

// A node that keeps ending by itself is left down after this many exits in all.
const maxExits = 10

// fleet keeps every machine running that no fault wants down. So faults that
// overlap on one machine need not know of each other.
type fleet struct {
	machines Machines
	network  *proxy.Network

	mu      sync.Mutex
	holds   map[int]int // how many faults want a machine down
	retired map[int]bool
}

func newFleet(machines Machines, network *proxy.Network) *fleet {
	return &fleet{machines: machines, network: network, holds: map[int]int{}, retired: map[int]bool{}}
}

func (f *fleet) tend(ctx context.Context) {
	for ; ctx.Err() == nil; sleep(ctx, 100*time.Millisecond) {
		f.revive()
	}
}

func (f *fleet) revive() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, address := range f.machines.Addresses() {
		if f.holds[i] == 0 && !f.retired[i] && len(f.machines.Exits()) < maxExits {
			f.network.Up(party(i), address)
			f.machines.Start(i)
		}
	}
}

// hold keeps machines from being started, until release is called.
func (f *fleet) hold(machines ...int) (release func()) {
	change := func(by int) {
		f.mu.Lock()
		defer f.mu.Unlock()
		for _, i := range machines {
			f.holds[i] += by
		}
	}
	change(1)
	return func() { change(-1); f.revive() }
}

// kill takes machines down until release is called.
func (f *fleet) kill(machines ...int) (release func()) {
	release = f.hold(machines...)
	f.machines.Kill(machines...)
	f.refuse(machines...)
	return release
}

// refuse makes the addresses of machines that are held down refuse connections.
func (f *fleet) refuse(machines ...int) {
	for _, i := range machines {
		f.network.Down(party(i))
	}
}

func (f *fleet) retire(i int) {
	f.mu.Lock()
	f.retired[i] = true
	f.mu.Unlock()
	f.kill(i)
}

// inService returns the machines that have not been retired, up or down.
func (f *fleet) inService() []int {
	f.mu.Lock()
	defer f.mu.Unlock()
	var machines []int
	for i := range f.machines.Addresses() {
		if !f.retired[i] {
			machines = append(machines, i)
		}
	}
	return machines
}

func (f *fleet) addresses() []string {
	var addresses []string
	for _, i := range f.inService() {
		addresses = append(addresses, f.machines.Addresses()[i])
	}
	return addresses
}
