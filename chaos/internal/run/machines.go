package run

import (
	"context"
	"fmt"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/proxy"
)

// Machines run the nodes: as processes, or inside a test. They are named by index,
// from 0, and keep their addresses. All methods are safe for concurrent use.
type Machines interface {
	Addresses() []string
	// RESPAddress returns where a node takes Redis clients, which changes with each start. It is empty
	// while the node is down.
	RESPAddress(i int) string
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
	Trap(point string, hold bool, machines ...int) (reached <-chan int, disarm func())
	// Exits lists the nodes that ended without being asked to.
	Exits() []Exit
}

// Processes are Machines that can also be paused, given a wrong clock and rolled back.
type Processes interface {
	// Pause reports false if the machine is not running.
	Pause(i int) (resume func(), ok bool)
	SetClock(i int, offset time.Duration)
	// CopyDisk copies a node's data directory as it is at one moment, as the snapshot of a
	// virtual machine does. Calling putBack kills the node and gives it the copy instead.
	CopyDisk(i int) (putBack func() error, err error)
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
