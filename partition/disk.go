package partition

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/storage"
)

const stallLimit = 4 * time.Second

// diskWatch notices when the disk hangs or fills up. One goroutine calls check.
type diskWatch struct {
	config *Config
	health atomic.Pointer[diskHealth]
}

// diskHealth lasts until the disk hangs, or works again.
type diskHealth struct {
	hangs bool
	ctx   context.Context
	end   context.CancelFunc
}

// stalled reports whether the disk has hung. Raft hangs with it and cannot step down. So the node
// stops its heartbeats, which lets others lead, and sends its callers to them.
func (d *diskWatch) stalled() bool { return d.health.Load().hangs }

// whileWorking returns a context that ends when the node stalls.
func (d *diskWatch) whileWorking() context.Context { return d.health.Load().ctx }

func (d *diskWatch) check() {
	last, hangs := d.health.Load(), d.config.Store.Logs().Stalled() > stallLimit
	// Once the disk hangs, the others do better to go on without this node.
	d.config.Transport.SetDiskFull(!hangs && d.config.Store.Space.Room() == storage.Full)
	switch {
	case last != nil && last.hangs == hangs:
	case hangs:
		d.config.Logger.Error("the disk has not finished a write for seconds, so this node leads nothing until it does")
		d.health.Store(&diskHealth{hangs: true, ctx: last.ctx})
		last.end()
	default:
		ctx, end := context.WithCancel(context.Background())
		d.health.Store(&diskHealth{ctx: ctx, end: end})
	}
}
