// Package faultpipe is the protocol between the chaos harness and a kvd that it has started. The
// harness sends faults to the process's standard input, and kvd opens each connection through the
// harness's proxy with a greeting. No other kvd uses any of it.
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
	// StartOverExitCode is how kvd exits when it would otherwise restart itself, which would lose
	// its socket and its faults. The harness starts it again.
	StartOverExitCode = 87
)

// Faults are the faults in force in one kvd. The harness sends them as JSON values on standard
// input, and each replaces the one before. kvd waits for the first before it starts, and exits when
// standard input closes.
type Faults struct {
	ClockOffset time.Duration `json:"clock_offset_ns"`
	// CrashAt names a crash point at which kvd exits.
	CrashAt string `json:"crash_at"`
	// HoldAt names a crash point at which kvd writes a line to standard output, and then waits
	// until HoldAt changes.
	HoldAt string `json:"hold_at"`
}
