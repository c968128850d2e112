package gateway

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
)

const (
	// A hold that is not released ends after longestHold, and one ends early once it has maxHeldBytes.
	longestHold  = 250 * time.Millisecond
	maxHeldBytes = 4 << 20
)

// holds keeps back the writes of some keys that this node leads, so that work which reads such a key and
// then writes it gets a turn. They change no guarantee: the work still checks what it has read.
type holds struct {
	// any saves all other writes the lock.
	any  atomic.Bool
	mu   sync.Mutex
	keys map[keyspace.Address]*hold
}

type hold struct {
	timer   *time.Timer
	waiting []*delivery
	bytes   int
}

// HoldWrites keeps back clients' writes of a key at this node, for a moment or until ReleaseWrites.
func (w *WorkRouter) HoldWrites(tenant string, key []byte) {
	h, address := &w.holds, w.home(tenant, key).Address
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.keys == nil {
		h.keys = map[keyspace.Address]*hold{}
	}
	if h.keys[address] == nil {
		h.keys[address] = &hold{timer: time.AfterFunc(longestHold, func() { h.release(address) })}
		h.any.Store(true)
	}
}

// ReleaseWrites ends any hold on a key.
func (w *WorkRouter) ReleaseWrites(tenant string, key []byte) {
	w.holds.release(w.home(tenant, key).Address)
}

func (h *holds) release(address keyspace.Address) {
	h.mu.Lock()
	ended := h.keys[address]
	delete(h.keys, address)
	h.any.Store(len(h.keys) > 0)
	h.mu.Unlock()
	if ended == nil {
		return
	}
	ended.timer.Stop()
	for _, d := range ended.waiting {
		d.stopwatch.locks = d.gateway.config.Clock.Uptime() - d.origin.uptime
		d.submit()
	}
}

// keep takes a delivery that is about to go to its replica, if it writes a held key. What nodes do for
// themselves is marked as counted, and passes. That includes the work that a hold is for.
func (h *holds) keep(d *delivery) bool {
	if !h.any.Load() || !operation.IsWrite(d.op) || d.op.Counted {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	held := h.keys[d.at.Address]
	for i := 0; held == nil && i < len(d.op.Calls); i++ {
		held = h.keys[operation.CallAddress(d.op, d.op.Calls[i])]
	}
	if held == nil {
		return false
	}
	if held.waiting, held.bytes = append(held.waiting, d), held.bytes+operation.Weight(d.op); held.bytes > maxHeldBytes {
		held.timer.Reset(0)
	}
	return true
}
