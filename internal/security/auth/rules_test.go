package auth

import (
	"net/http/httptest"
	"strings"
	"testing"
)

func TestWhatNoRuleNamesIsShut(t *testing.T) {
	for method, want := range map[string]rank{"/heatsink.v2.KV/Get": rankNode, "/heatsink.v1.Admin/New": rankAdmin, "": rankNode} {
		if got := rankForMethod(method); got != want {
			t.Errorf("%q needs rank %d, want %d", method, got, want)
		}
	}
	for request, want := range map[string]rank{
		"GET /new": rankAdmin, "POST /api/hot": rankAdmin, "GET /healthz/more": rankAdmin,
		"GET /static/../metrics": rankMonitor, "GET /api/../debug/pprof/": rankAdmin,
		// A mux does not take these for the paths that they would be once cleaned.
		"GET /debug/pprof/%2e%2e/%2e%2e/healthz": rankAdmin, "GET /api/x%2f..%2f..%2freadyz": rankAdmin,
	} {
		method, target, _ := strings.Cut(request, " ")
		if got := rankForRequest(httptest.NewRequest(method, target, nil)); got < want {
			t.Errorf("%s needs rank %d, want at least %d", request, got, want)
		}
	}
}
