package node

import (
	"fmt"
	"net"
	"net/http"
	"time"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"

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
		return n.lobbyReason()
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
	for n.pause(interval) {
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

func (n *Node) serveHTTP(listener net.Listener) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if reason := n.unready(); reason != "" {
			http.Error(w, reason, http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ready")
	})
	n.http = &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second, IdleTimeout: time.Minute}
	n.tasks.Go(func() {
		// After Close this cause is too late to count.
		n.stop(fmt.Errorf("serve %s: %w", listener.Addr(), n.http.Serve(listener)))
	})
}
