package metrics

import "sync/atomic"

// Drop is why a node has closed a connection of the Redis protocol.
type Drop int

// The reasons.
const (
	DropUnknownOutcome Drop = iota
	DropProtocolError
	DropHTTP
	DropUnauthenticated
	DropNotReading
	DropNoRoom
)

var dropLabels = [...]string{"unknown_outcome", "protocol_error", "http", "unauthenticated", "not_reading", "no_room"}

// RESP counts what a node does for the Redis protocol. The zero value is ready, and is safe for concurrent use.
// The calls that commands make are also among the Requests.
type RESP struct {
	Connections atomic.Int64
	Commands    atomic.Uint64
	Errors      atomic.Uint64
	Drops       [len(dropLabels)]atomic.Uint64
	// These count the work that reads and then writes.
	Jobs, Forwarded, Groups, Conflicts, Holds atomic.Uint64
}

func (r *RESP) collect(out sink) {
	out.gauge(describe("resp_connections", "Open connections of the Redis protocol."), float64(r.Connections.Load()))
	out.counter(describe("resp_commands_total", "Redis commands that the node has read."), float64(r.Commands.Load()))
	out.counter(describe("resp_errors_total", "Redis commands that the node has answered with an error."), float64(r.Errors.Load()))
	for drop, label := range dropLabels {
		out.counter(describe("resp_dropped_connections_total", "Connections of the Redis protocol that the node has closed.", "reason"), float64(r.Drops[drop].Load()), label)
	}
	out.counter(describe("resp_jobs_total", "Scripts, MULTIs and other commands that read and then write, which the node has run."), float64(r.Jobs.Load()))
	out.counter(describe("resp_forwarded_jobs_total", "Jobs that the node has sent to their key's leader."), float64(r.Forwarded.Load()))
	out.counter(describe("resp_groups_total", "Groups of jobs that the node has committed together."), float64(r.Groups.Load()))
	out.counter(describe("resp_conflicts_total", "Times that a group ran again, because a key that it read had changed."), float64(r.Conflicts.Load()))
	out.counter(describe("resp_holds_total", "Times that a key's plain writes were held back for a group."), float64(r.Holds.Load()))
}
