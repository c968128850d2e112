// Package maintenance has the background work of one replica: truncating its log, sweeping expired
// rows, and estimating its size. None of it changes what a key reads as. The package decides what is
// due and starts no goroutine; the host calls it at the intervals given here.
package maintenance

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// These say how often the host calls Truncator.Point, Sweeper.Step and CountPacer.CountIfDue.
const (
	TruncateInterval = 500 * time.Millisecond
	SweepInterval    = time.Second
	CountInterval    = 250 * time.Millisecond
)

// Leadership is what a replica's raft group says of who leads.
type Leadership interface {
	Leading() bool
	Term() keyspace.Term
}
