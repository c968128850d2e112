package agent

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// calledController returns the member that is calling, and the controller if this node runs it.
func (a *Agent) calledController(ctx context.Context) (keyspace.NodeID, *controller.Controller, error) {
	from, err := a.config.Transport.Caller(ctx)
	c := a.Controller()
	if err == nil && c == nil {
		err = controller.ErrNoController
	}
	return from, c, err
}

// Report implements peerpb.ControlServer.
func (a *Agent) Report(ctx context.Context, request *peerpb.ReportRequest) (*peerpb.ReportResponse, error) {
	from, c, err := a.calledController(ctx)
	if err != nil {
		return nil, err
	}
	return c.Report(from, request), nil
}

// Push implements peerpb.ControlServer.
func (a *Agent) Push(ctx context.Context, request *peerpb.PushRequest) (*peerpb.PushResponse, error) {
	if _, err := a.config.Transport.Caller(ctx); err != nil {
		return nil, err
	}
	a.adopt(request.GetState())
	a.asked.Raise()
	return new(peerpb.PushResponse), nil
}

// push is how this node's controller calls Push on any member. A node that misses the call, or is
// too old to know it, gets the state in the reply to its next report.
func (a *Agent) push(ctx context.Context, to keyspace.NodeID, request *peerpb.PushRequest) {
	if to == a.config.Node {
		a.asked.Raise() // the controller has given its own node the state already
	} else if conn, err := a.config.Transport.Conn(to); err == nil {
		_, _ = peerpb.NewControlClient(conn).Push(ctx, request)
	}
}

// Join has the controller admit a node, wherever it runs.
func (a *Agent) Join(ctx context.Context, request *peerpb.JoinRequest) (*peerpb.JoinResponse, error) {
	if c := a.Controller(); c != nil {
		return c.Members.Admit(ctx, request)
	}
	conn, _, err := a.ControllerConn()
	if err != nil {
		return nil, err
	}
	return peerpb.NewControlClient(conn).Admit(ctx, request)
}

// Admit implements peerpb.ControlServer.
func (a *Agent) Admit(ctx context.Context, request *peerpb.JoinRequest) (*peerpb.JoinResponse, error) {
	_, c, err := a.calledController(ctx)
	if err != nil {
		return nil, err
	}
	return c.Members.Admit(ctx, request)
}

// Discard implements peerpb.ControlServer.
func (a *Agent) Discard(ctx context.Context, request *peerpb.DiscardRequest) (*peerpb.DiscardResponse, error) {
	_, c, err := a.calledController(ctx)
	if err != nil {
		return nil, err
	}
	return &peerpb.DiscardResponse{}, c.Partitions.Discard(ctx, request)
}

// Diverged has the controller remove a replica that differs from a majority, wherever
// it runs. The planner then makes a new one from the others.
func (a *Agent) Diverged(ctx context.Context, request *peerpb.DiscardRequest) error {
	if c := a.Controller(); c != nil {
		return c.Partitions.Discard(ctx, request)
	}
	conn, _, err := a.ControllerConn()
	if err != nil {
		return err
	}
	_, err = peerpb.NewControlClient(conn).Discard(ctx, request)
	return err
}

// Replicas implements peerpb.ControlServer.
func (a *Agent) Replicas(ctx context.Context, _ *peerpb.ReplicasRequest) (*peerpb.ReplicasResponse, error) {
	if _, err := a.config.Transport.Caller(ctx); err != nil {
		return nil, err
	}
	return &peerpb.ReplicasResponse{Replicas: a.LocalReplicas()}, nil
}

// LocalReplicas describes the replicas on this node.
func (a *Agent) LocalReplicas() []*peerpb.ReplicaReport {
	return slicex.Map(a.config.Host.Statuses(), replicaReport)
}
