package partition

import (
	"context"
	"time"

	"github.com/heatsink-kv/heatsink/storage"
)

const stallLimit = 4 * time.Second

// stalled reports whether the disk has hung. Raft is stuck with it and cannot step down, so
// the node stops claiming, which lets others lead, and sends its callers to them.
func (h *Host) stalled() bool { return h.disk.Load().hangs }

// diskHealth lasts until the disk hangs, or works again.
type diskHealth struct {
	hangs bool
	ctx   context.Context
	end   context.CancelFunc
}

// whileDiskWorks returns a context that ends when the node stalls.
func (h *Host) whileDiskWorks() context.Context { return h.disk.Load().ctx }

func (h *Host) watchDisk() {
	last, hangs := h.disk.Load(), h.config.Store.Stalled() > stallLimit
	// Once the disk hangs, the others do better to go on without this node.
	h.config.Transport.SetDiskFull(!hangs && h.config.Store.Room() == storage.Full)
	switch {
	case last != nil && last.hangs == hangs:
	case hangs:
		h.config.Logger.Error("the disk has not finished a write for seconds, so this node leads nothing until it does")
		h.disk.Store(&diskHealth{hangs: true, ctx: last.ctx})
		last.end()
	default:
		ctx, end := context.WithCancel(context.Background())
		h.disk.Store(&diskHealth{ctx: ctx, end: end})
	}
}
