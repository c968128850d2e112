// Package dashboard serves the page at / on every node. The page holds no data: it
// asks /api/summary and /api/events for that, so only /api/ needs a token. Checking one is left to the caller.
package dashboard

import (
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/internal/observe/heatmap"
	"github.com/heatsink-kv/heatsink/internal/observe/summary"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

//go:embed index.html static
var files embed.FS

// policy lets the page load and reach nothing but this node. Trusted types make the
// browser refuse to turn any string into markup, should a script ever try.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

const (
	maxSummaries = 16
	rows         = 56
	maxEvents    = 500
)

// Register adds the page and its API. The API answers with source's error while there is one.
func Register(mux *http.ServeMux, source func() (summary.Source, error)) {
	page := withHeaders(http.FileServerFS(files))
	mux.Handle("GET /{$}", page)
	mux.Handle("GET /static/{file}", page)
	a := api{source, make(chan struct{}, maxSummaries)}
	mux.Handle("GET /api/summary", withHeaders(http.HandlerFunc(a.serveSummary)))
	mux.Handle("GET /api/events", withHeaders(http.HandlerFunc(a.serveEvents)))
}

func withHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", policy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

type api struct {
	source func() (summary.Source, error)
	// taking holds a token for each request that is being answered.
	taking chan struct{}
}

func (a api) serveSummary(w http.ResponseWriter, r *http.Request) {
	request := &pb.HeatMapRequest{Rows: rows}
	if text := r.URL.Query().Get("window"); text != "" {
		window, err := time.ParseDuration(text)
		if err != nil || window < heatmap.Interval || window > heatmap.MaxWindow {
			http.Error(w, "window must be a duration from 1s to 24h, such as 5m", http.StatusBadRequest)
			return
		}
		request.Window = durationpb.New(window)
	}
	answer(a, w, r, func(ctx context.Context, source summary.Source) (*summary.Summary, error) {
		return summary.Take(ctx, source, request)
	})
}

func (a api) serveEvents(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	before, err := strconv.ParseUint(cmp.Or(query.Get("before"), "0"), 10, 64)
	if err != nil {
		http.Error(w, "before must be the sequence number of an event", http.StatusBadRequest)
		return
	}
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(summary.EventsPerPage)))
	if err != nil || limit < 1 || limit > maxEvents {
		http.Error(w, fmt.Sprintf("limit must be a number from 1 to %d", maxEvents), http.StatusBadRequest)
		return
	}
	answer(a, w, r, func(ctx context.Context, source summary.Source) (summary.EventPage, error) {
		return summary.TakeEvents(ctx, source, before, limit, query.Get("tenant"))
	})
}

// answer writes what take returns as JSON, or else its error.
func answer[T any](a api, w http.ResponseWriter, r *http.Request, take func(context.Context, summary.Source) (T, error)) {
	var taken T
	err := a.withSource(r.Context(), func(ctx context.Context, source summary.Source) (err error) {
		taken, err = take(ctx, source)
		return err
	})
	switch {
	case status.Code(err) == codes.InvalidArgument:
		http.Error(w, status.Convert(err).Message(), http.StatusBadRequest)
	case err != nil:
		http.Error(w, status.Convert(err).Message(), http.StatusServiceUnavailable)
	default:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(taken) // it fails only if the browser has left
	}
}

var errCrowded = errors.New("too many dashboards are asking this node at once")

func (a api) withSource(ctx context.Context, use func(context.Context, summary.Source) error) error {
	source, err := a.source()
	if err != nil {
		return err
	}
	select {
	case a.taking <- struct{}{}:
		defer func() { <-a.taking }()
	default:
		return errCrowded
	}
	ctx, cancel := context.WithTimeout(ctx, summary.Timeout)
	defer cancel()
	return use(ctx, source)
}
