package agent

import (
	"context"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// Contact is the node that takes this one's reports.
type Contact struct {
	Node keyspace.NodeID
	// Lasts ends when that node stops taking the reports.
	Lasts context.Context
	end   context.CancelFunc
}

// Contact returns the node that takes this one's reports, or nil while the controller is not known.
func (a *Agent) Contact() *Contact { return a.contact.Load() }

// InTouch reports whether a controller takes the node's reports.
func (a *Agent) InTouch() bool { return a.Contact() != nil }

// findController returns the node to report to. If none is known, it reads the state from the
// system partition. That read teaches the router who leads the partition, and brings the node up to
// date even while no controller can be reached.
func (a *Agent) findController() (keyspace.NodeID, error) {
	if a.Controller() != nil {
		return a.config.Node, nil
	}
	if contact := a.Contact(); contact != nil {
		return contact.Node, nil
	}
	ctx, cancel := context.WithTimeout(a.ctx, searchTimeout)
	defer cancel()
	state, _, err := a.records.State(ctx)
	if err != nil {
		return 0, err
	}
	a.adopt(state)
	if local, ok := a.localRoute(keyspace.SystemRange.Start); ok && local.Leader != 0 {
		a.config.Router.Learn(local)
	}
	leader, err := a.config.Router.Locate(ctx, keyspace.SystemRange.Start)
	return leader.Leader, err
}

func (a *Agent) keepContact(node keyspace.NodeID) {
	old := a.Contact()
	if old != nil && old.Node == node {
		return
	}
	contact := &Contact{Node: node}
	contact.Lasts, contact.end = context.WithCancel(a.ctx)
	a.contact.Store(contact)
	if old != nil {
		old.end()
	}
}

func (a *Agent) loseContact(err error) {
	if old := a.contact.Swap(nil); old != nil {
		old.end()
		if a.ctx.Err() == nil && !a.leaving.Load() {
			a.config.Logger.Info("lost touch with the controller", "controller", old.Node, "error", err)
		}
	}
}

// ControllerConn returns the connection to the node that takes this one's reports, and that contact.
func (a *Agent) ControllerConn() (grpc.ClientConnInterface, *Contact, error) {
	if contact := a.Contact(); contact != nil {
		if conn, err := a.config.Transport.Conn(contact.Node); err == nil {
			return conn, contact, nil
		}
	}
	return nil, nil, controller.ErrNoController
}
