package agent

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// Report implements peerpb.ControlServer.
func (a *Agent) Report(ctx context.Context, request *peerpb.ReportRequest) (*peerpb.ReportResponse, error) {
	from, err := a.config.Transport.Caller(ctx)
	if err != nil {
		return nil, err
	}
	return a.takeReport(from, request)
}

func (a *Agent) takeReport(from keyspace.NodeID, request *peerpb.ReportRequest) (*peerpb.ReportResponse, error) {
	c := a.Controller()
	if c == nil {
		return nil, controller.ErrNoController
	}
	return c.Report(from, request), nil
}

// Join has the controller admit a node, wherever it runs.
func (a *Agent) Join(ctx context.Context, request *peerpb.JoinRequest) (*peerpb.JoinResponse, error) {
	if c := a.Controller(); c != nil {
		return c.Members.Admit(ctx, request)
	}
	remote, err := a.remoteController()
	if err != nil {
		return nil, err
	}
	return remote.Admit(ctx, request)
}

// Admit implements peerpb.ControlServer.
func (a *Agent) Admit(ctx context.Context, request *peerpb.JoinRequest) (*peerpb.JoinResponse, error) {
	if _, err := a.config.Transport.Caller(ctx); err != nil {
		return nil, err
	}
	c := a.Controller()
	if c == nil {
		return nil, controller.ErrNoController
	}
	return c.Members.Admit(ctx, request)
}

// Discard implements peerpb.ControlServer.
func (a *Agent) Discard(ctx context.Context, request *peerpb.DiscardRequest) (*peerpb.DiscardResponse, error) {
	if _, err := a.config.Transport.Caller(ctx); err != nil {
		return nil, err
	}
	c := a.Controller()
	if c == nil {
		return nil, controller.ErrNoController
	}
	return &peerpb.DiscardResponse{}, c.Partitions.Discard(ctx, request)
}

// Diverged has the controller remove a replica that differs from a majority, wherever
// it runs. The planner then makes a new one from the others.
func (a *Agent) Diverged(ctx context.Context, request *peerpb.DiscardRequest) error {
	if c := a.Controller(); c != nil {
		return c.Partitions.Discard(ctx, request)
	}
	remote, err := a.remoteController()
	if err != nil {
		return err
	}
	_, err = remote.Discard(ctx, request)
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
	var replicas []*peerpb.ReplicaReport
	for _, status := range a.config.Host.Statuses() {
		replicas = append(replicas, replicaReport(status))
	}
	return replicas
}
