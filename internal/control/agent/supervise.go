package agent

import (
	"context"
	"time"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const superviseInterval = 200 * time.Millisecond

// supervise runs a controller whenever the node leads the system partition.
func (a *Agent) supervise() {
	for {
		if term, leading := a.leadsSystem(); leading {
			err := a.runController(term)
			if a.ctx.Err() == nil {
				a.config.Logger.Info("the controller has stopped", "term", term, "reason", err)
			}
		}
		wait := superviseInterval
		if !a.InTouch() {
			wait = fastInterval
		}
		if !syncx.AwaitBeat(a.ctx, wait) {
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

// runController runs a controller until the raft term ends, and returns why it stopped.
func (a *Agent) runController(term keyspace.Term) error {
	ctx, stop := context.WithCancelCause(a.ctx)
	defer stop(nil)
	a.workers.Go(func() {
		for syncx.AwaitBeat(ctx, superviseInterval/2) {
			if now, leading := a.leadsSystem(); !leading || now != term {
				stop(controller.ErrDeposed)
			}
		}
	})
	c, err := controller.TakeOver(ctx, stop, controller.Config{
		Cluster: a.config.Cluster, Node: a.config.Node, Build: a.config.Version.Build(), Clock: a.config.Clock, Router: a.config.Router, Logger: a.config.Logger,
		Linked: a.config.Transport.Alive, Identify: a.config.Identify, LocalState: a.State, Adopt: a.adopt, Push: a.push, Reached: a.config.Reached,
	}, term)
	if err != nil {
		return err
	}
	a.controller.Store(c)
	defer a.controller.Store(nil)
	c.Run()
	return context.Cause(ctx)
}
