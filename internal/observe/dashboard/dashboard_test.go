package dashboard

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/observe/summary"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// fiveEvents is a log of five events, which knows no tenant.
type fiveEvents struct{ summary.Source }

func (fiveEvents) ListEvents(_ context.Context, request *pb.EventsRequest) (events []*pb.Event, err error) {
	if request.GetTenant() != "" {
		return nil, status.Error(codes.InvalidArgument, "no such name")
	}
	for sequence := uint64(1); sequence <= 5 && sequence != request.GetBefore(); sequence++ {
		events = append(events, &pb.Event{Sequence: sequence})
	}
	return events[max(0, len(events)-int(request.GetLimit())):], nil
}

func TestTheLogPagesBack(t *testing.T) {
	mux := http.NewServeMux()
	Register(mux, func() (summary.Source, error) { return fiveEvents{}, nil })
	const refused = "400 [] false"
	for query, want := range map[string]string{
		"": "200 [5 4 3 2 1] false", "limit=2": "200 [5 4] true", "limit=2&before=4": "200 [3 2] true", "limit=2&before=3": "200 [2 1] false",
		"before=-1": refused, "limit=0": refused, "limit=501": refused, "tenant=%00": refused,
	} {
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/api/events?"+query, nil))
		var page summary.EventPage
		_ = json.Unmarshal(w.Body.Bytes(), &page) // a refusal is plain text
		if got := fmt.Sprint(w.Code, slicex.Map(page.Events, func(e summary.Event) uint64 { return e.Sequence }), page.More); got != want {
			t.Errorf("%q gives %s; want %s", query, got, want)
		}
	}
}
