package node

import (
	"time"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Ready reports whether the node can serve reads and writes.
func (n *Node) Ready() bool { return n.unready() == "" }

// unready says why the node cannot serve, or is empty.
func (n *Node) unready() string {
	m := n.member.Load()
	switch {
	case n.leaving.Load() || n.serving.Err() != nil:
		return "the node is shutting down"
	case m == nil:
		return n.bootstrap.Reason()
	case !m.agent.Ready() && !m.clock.Usable():
		return "the node waits for a peer to tell it the cluster's time, or for the wall clocks to hold steady"
	case !m.agent.Ready():
		return "the node cannot reach the partitions' leaders"
	}
	return ""
}

func (n *Node) publishHealth() {
	status := healthpb.HealthCheckResponse_NOT_SERVING
	if n.Ready() {
		status = healthpb.HealthCheckResponse_SERVING
	}
	n.health.SetServingStatus("", status)
	n.health.SetServingStatus(pb.KV_ServiceDesc.ServiceName, status)
}

// watchHealth keeps gRPC's health service and the log in step with Ready.
func (n *Node) watchHealth() {
	wasReady, interval := false, 50*time.Millisecond
	for syncx.Sleep(n.serving, interval) {
		reason := n.unready()
		if ready := reason == ""; ready == wasReady {
			continue
		}
		n.publishHealth()
		wasReady, interval = !wasReady, 500*time.Millisecond
		if wasReady {
			n.config.Logger.Info("ready", "node", n.ID())
		} else if !n.leaving.Load() {
			n.config.Logger.Warn("not ready", "node", n.ID(), "reason", reason)
		}
	}
}
