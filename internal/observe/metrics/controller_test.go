package metrics

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/security/redact"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func hotRead(tenant, key string, reads float64) *pb.HotKey {
	return &pb.HotKey{Tenant: tenant, Key: []byte(key), Heat: &pb.Heat{ReadsPerS: reads, Diagnosis: "read-hot-key"}}
}

func TestNoListOfHotThingsFailsAScrape(t *testing.T) {
	long, big := strings.Repeat("k", maxKeyBytes), &pb.Heat{WritesPerS: 400, Diagnosis: "big-tenant"}
	twoLanes := []*pb.HotKey{hotRead("shop", "k", 700), hotRead("shop", "k", 600)}
	for name, test := range map[string]struct {
		controller Controller
		want       []string
	}{
		"one key in two lanes": {Controller{Hot: &pb.HotResponse{Keys: twoLanes}}, []string{`key="k",remedy="",tenant="shop"} 1300`}},
		"the same, redacted": {
			Controller{Hot: &pb.HotResponse{Keys: twoLanes}, RedactKeys: true}, []string{redact.Digest([]byte("k")) + `",remedy="",tenant="shop"} 1300`},
		},
		"one key in two tenants": {
			Controller{Hot: &pb.HotResponse{Keys: []*pb.HotKey{hotRead("a", "k", 700), hotRead("b", "k", 600)}}}, []string{`tenant="a"} 700`, `tenant="b"} 600`},
		},
		"keys that differ past what is shown": {
			Controller{Hot: &pb.HotResponse{Keys: []*pb.HotKey{hotRead("a", long+"1", 700), hotRead("a", long+"2", 600)}}}, []string{`"a"} 700`, `"a"} 600`},
		},
		"a byte and its escape": {
			Controller{Hot: &pb.HotResponse{Keys: []*pb.HotKey{hotRead("a", "\xff", 700), hotRead("a", `\xff`, 600)}}}, []string{`"a"} 700`, `"a"} 600`},
		},
		"tenants that are shown alike": {
			Controller{Hot: &pb.HotResponse{Tenants: []*pb.HotTenant{{Tenant: "a\xfe", Heat: big}, {Tenant: "a\xff", Heat: big}}}}, []string{"tenant=\"a\ufffd\"} 800"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			page := httptest.NewRecorder()
			Handler(func() Node {
				return Node{Member: &Member{Requests: new(Requests), Controller: &test.controller}}
			}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
			if page.Code != http.StatusOK {
				t.Fatalf("the scrape failed with %d: %s", page.Code, page.Body)
			}
			for _, want := range test.want {
				if !strings.Contains(page.Body.String(), want+"\n") {
					t.Errorf("no line ends with %s", want)
				}
			}
		})
	}
}
