package controller

import (
	"context"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const pushTimeout = 2 * time.Second

// pusher gives the members a new state at once, and has them report. Each member has at most one
// call under way, so a slow member delays only its own.
type pusher struct {
	term *term
	view *view
	send func(context.Context, keyspace.NodeID, *peerpb.PushRequest)
	// due is raised to have all members called.
	due syncx.Signal
}

// run calls the members whenever that is due, until the controller stops.
func (p *pusher) run() {
	var callers sync.WaitGroup
	defer callers.Wait()
	dueFor := map[keyspace.NodeID]syncx.Signal{}
	for {
		select {
		case <-p.due:
		case <-p.term.ctx.Done():
			for _, due := range dueFor {
				close(due)
			}
			return
		}
		state := p.view.currentState()
		for _, member := range state.GetMembers() {
			if node := keyspace.NodeID(member.GetId()); dueFor[node] == nil {
				due := syncx.NewSignal()
				dueFor[node] = due
				callers.Go(func() { p.call(node, due) })
			}
		}
		for node, due := range dueFor {
			if due.Raise(); metastore.Removed(state, node) {
				close(due)
				delete(dueFor, node)
			}
		}
	}
}

// call calls one member each time that it is due, until the signal is closed.
func (p *pusher) call(node keyspace.NodeID, due syncx.Signal) {
	for range due {
		if node == p.view.self || p.view.linked(node) {
			ctx, cancel := context.WithTimeout(p.term.ctx, pushTimeout)
			p.send(ctx, node, &peerpb.PushRequest{State: p.view.stateFor(node)})
			cancel()
		}
	}
}
