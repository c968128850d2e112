// Package faultpipe is what the chaos harness and a kvd that it has started say to
// each other: orders on the process's standard input, and a greeting that opens
// each connection through the harness's proxy. No other kvd uses any of it.
package faultpipe

import "time"

const (
	// Subcommand is the hidden way to start kvd under the harness.
	Subcommand = "under-chaos"
	// ListenerFD is the descriptor under which kvd inherits its listening socket.
	// The harness keeps it open, so that nobody takes the port while kvd is down.
	ListenerFD = 3
	// CrashExitCode is how kvd exits when it reaches the point that is armed.
	CrashExitCode = 86
	// StartOverExitCode is how kvd exits where it would otherwise run itself anew, which
	// would lose its socket and its orders. The harness starts it again.
	StartOverExitCode = 87
)

// Faults are JSON values on standard input, each of which replaces the one before.
// kvd waits for the first before it starts. When standard input closes, the harness
// is gone and kvd exits.
type Faults struct {
	ClockOffset time.Duration `json:"clock_offset_ns"`
	// CrashAt names a crash point at which kvd exits.
	CrashAt string `json:"crash_at"`
	// HoldAt names a crash point at which kvd writes a line to standard output, and
	// waits until it has other orders.
	HoldAt string `json:"hold_at"`
}
