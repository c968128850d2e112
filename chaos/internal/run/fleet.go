package run

import (
	"context"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/proxy"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// A node that keeps ending by itself is left down after this many exits in all.
const maxExits = 10

// fleet restarts every machine that is down, unless a fault holds it down. So faults that overlap
// on one machine need not know of each other.
type fleet struct {
	machines Machines
	network  *proxy.Network

	mu      sync.Mutex
	holds   map[int]int // how many faults want a machine down
	retired map[int]bool
}

func (f *fleet) keepRunning(ctx context.Context) {
	for ; ctx.Err() == nil; syncx.Sleep(ctx, 100*time.Millisecond) {
		f.startWanted()
	}
}

func (f *fleet) startWanted() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, address := range f.machines.Addresses() {
		if f.holds[i] == 0 && !f.retired[i] && len(f.machines.Exits()) < maxExits {
			f.network.Up(party(i), address)
			f.network.UpAt(party(i), respName(i), func() string { return f.machines.RESPAddress(i) })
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
	return func() { change(-1); f.startWanted() }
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
	return slicex.Map(f.inService(), func(i int) string { return f.machines.Addresses()[i] })
}

// respName is what the network calls a machine's port for the Redis protocol.
func respName(machine int) string { return Name(machine) + ":resp" }

func (f *fleet) respNames() []string { return slicex.Map(f.inService(), respName) }
