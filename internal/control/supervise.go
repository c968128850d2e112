package control

import (
	"context"
	"errors"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const superviseInterval = 200 * time.Millisecond

var errDeposed = errors.New("this node no longer leads the system partition")

// supervise runs a controller whenever the node leads the system partition.
func (a *Agent) supervise() {
	for {
		if term, leading := a.leadsSystem(); leading {
			err := a.control(term)
			if a.ctx.Err() == nil {
				a.config.Logger.Info("the controller has stopped", "term", term, "reason", err)
			}
		}
		wait := superviseInterval
		if !a.InTouch() {
			wait = hurry
		}
		if !syncx.Sleep(a.ctx, wait) {
			return
		}
	}
}

func (a *Agent) leadsSystem() (keyspace.Term, bool) {
	local, ok := a.localRoute(keyspace.SystemRange.Start)
	return local.Term, ok && local.Leader == a.config.Node && !a.leaving.Load()
}

// localRoute returns what this node's replica knows of the owner of an address.
func (a *Agent) localRoute(address keyspace.Address) (keyspace.Route, bool) {
	if replica := a.config.Host.Find(keyspace.Position{Address: address}); replica != nil {
		return replica.Route(), true
	}
	return keyspace.Route{}, false
}

// control runs a controller until the term ends, and says why it stopped.
func (a *Agent) control(term keyspace.Term) error {
	ctx, stop := context.WithCancelCause(a.ctx)
	defer stop(nil)
	a.workers.Go(func() {
		for syncx.Sleep(ctx, superviseInterval/2) {
			if now, leading := a.leadsSystem(); !leading || now != term {
				stop(errDeposed)
			}
		}
	})
	controller, err := takeOver(ctx, stop, a, term)
	if err != nil {
		return err
	}
	a.controller.Store(controller)
	defer a.controller.Store(nil)
	controller.run()
	return context.Cause(ctx)
}
