// Package maintenance has the background work of one replica: truncating its log, sweeping expired
// rows, and estimating its size. None of it changes what a key reads as. The package decides what is
// due and starts no goroutine; the host calls it at the intervals given here, except while it is idle.
package maintenance

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/storage"
)

// These say how often the host calls Truncator.Point, Sweeper.Step and CountPacer.CountIfDue.
const (
	TruncateInterval = 500 * time.Millisecond
	SweepInterval    = time.Second
	CountInterval    = 250 * time.Millisecond
)

// Replica is what maintenance needs of the replica that it looks after.
type Replica struct {
	Group interface {
		Leading() bool
		Term() keyspace.Term
	}
	State func() *fsm.State
	Store *storage.Store
	Clock *clock.Clock
}
