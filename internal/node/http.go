package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/control/admin"
	"github.com/heatsink-kv/heatsink/internal/observe/dashboard"
	"github.com/heatsink-kv/heatsink/internal/observe/metrics"
	"github.com/heatsink-kv/heatsink/internal/observe/summary"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
)

func (n *Node) serveHTTP(listener net.Listener) {
	// Closing a server does not wait for its handlers, and they use the node's disk.
	var handling sync.RWMutex
	pages := n.guard.Protect(n.pages())
	if !n.config.secure() {
		pages = auth.OnlyUnder(n.config.ownNames(), pages)
	}
	n.http = &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !handling.TryRLock() {
				http.Error(w, "the node is shutting down", http.StatusServiceUnavailable)
				return
			}
			defer handling.RUnlock()
			pages.ServeHTTP(w, r)
		}),
		BaseContext: func(net.Listener) context.Context { return n.serving },
		ErrorLog:    slog.NewLogLogger(n.config.Logger.Handler(), slog.LevelDebug),
		// The pprof handlers extend their own write deadline.
		ReadHeaderTimeout: 5 * time.Second, WriteTimeout: time.Minute, IdleTimeout: time.Minute,
		MaxHeaderBytes: 64 << 10,
	}
	n.tasks.Go(func() {
		// After Close the node has stopped already, so this error is dropped.
		n.stop(fmt.Errorf("serve %s: %w", listener.Addr(), n.http.Serve(listener)))
		handling.Lock() // never unlocked, so that no handler starts later
	})
}

func (n *Node) pages() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintln(w, "ok")
	})
	rollout := &rolloutProbe{node: n}
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		reason := n.unready()
		if r.URL.Query().Has("rollout") {
			reason = rollout.obstacle(r.Context())
		}
		if reason != "" {
			http.Error(w, reason, http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ready")
	})
	mux.Handle("GET /metrics", metrics.Handler(n.readMetrics))
	dashboard.Register(mux, func() (summary.Source, error) {
		if m := n.member.Load(); m != nil {
			return admin.Monitor{Server: m.admin}, nil
		}
		return nil, errors.New(n.bootstrap.Reason())
	})
	if n.config.Pprof {
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	return mux
}
