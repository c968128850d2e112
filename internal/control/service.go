package control

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// ErrNoController is the answer of a node that does not run the controller, and
// knows of none. It is a gRPC status.
var ErrNoController = status.Error(codes.Unavailable, "the cluster has no controller: the system partition has no leader that this node can reach")

// Report implements peerpb.ControlServer.
func (a *Agent) Report(ctx context.Context, request *peerpb.ReportRequest) (*peerpb.ReportResponse, error) {
	from, err := a.config.Transport.Caller(ctx)
	if err != nil {
		return nil, err
	}
	return a.takeReport(from, request)
}

func (a *Agent) takeReport(from keyspace.NodeID, request *peerpb.ReportRequest) (*peerpb.ReportResponse, error) {
	controller := a.Controller()
	if controller == nil {
		return nil, ErrNoController
	}
	return controller.report(from, request), nil
}

// Join has the controller admit a node, wherever it runs.
func (a *Agent) Join(ctx context.Context, request *peerpb.JoinRequest) (*peerpb.JoinResponse, error) {
	if controller := a.Controller(); controller != nil {
		return controller.admit(ctx, request)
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
	controller := a.Controller()
	if controller == nil {
		return nil, ErrNoController
	}
	return controller.admit(ctx, request)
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
