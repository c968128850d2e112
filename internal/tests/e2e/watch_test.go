//go:build system

package e2e

import (
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/client"
)

// A key that would do harm if it were taken for markup or for a terminal's commands, and
// how it must be shown.
const (
	awkwardKey   = "<img src=x id=made>\x1b]2;titled\a\u202e\xff\"\n"
	awkwardShown = `<img src=x id=made>\x1b]2;titled\a\u202e\xff"\n`
	// A name has to be printable.
	awkwardCaller = "<b id=made>bot</b>"
	limitedPrefix = "<i>secret/"
)

// incident is a cluster in which awkwardKey has gone viral in tenant shop, a limit on
// limitedPrefix is refusing calls, and tenant acme is isolated.
type incident struct{ *cluster }

func startIncident(t *testing.T) incident {
	c := incident{newCluster(t, 3, "--log-level", "debug")}
	c.nodes[0].flags = append(c.nodes[0].flags, "--pprof")
	c.start()
	c.ok("config", "set", "hot-floor", "20")
	c.ok("config", "set", "remedy.throttle", "off") // a busy machine would add throttles of its own
	c.ok("tenant", "isolate", "acme")
	c.ok("limit", "set", "--tenant", "shop", "--prefix", limitedPrefix, "--ops", "1")
	connected := c.dial(client.WithName(awkwardCaller))
	c.keepReading(connected.Tenant("shop"), awkwardKey, 5*time.Millisecond, 4)
	c.keepReading(connected.Tenant("shop"), limitedPrefix+"1", 100*time.Millisecond, 4)
	c.keepReading(connected.Tenant("acme"), "calm", 200*time.Millisecond, 1)
	eventually(t, "the key's reads are spread", func() bool { return strings.Contains(c.ok("events"), "spread-reads") })
	return c
}

// keepReading has some callers share one read each interval, until the test ends.
func (c incident) keepReading(tenant client.Tenant, key string, interval time.Duration, callers int) {
	var readers sync.WaitGroup
	ticker := time.NewTicker(interval)
	c.t.Cleanup(func() { readers.Wait(); ticker.Stop() })
	for range callers {
		readers.Go(func() {
			for {
				select {
				case <-c.t.Context().Done():
					return
				case <-ticker.C:
					ctx, cancel := context.WithTimeout(c.t.Context(), time.Second)
					_, _ = tenant.Get(ctx, key) // absent or refused, it is load all the same
					cancel()
				}
			}
		})
	}
}

// fetch returns the status and body of one of a node's pages.
func (c incident) fetch(node *process, path string) (int, string) {
	c.t.Helper()
	request, err := http.NewRequestWithContext(c.t.Context(), http.MethodGet, "http://"+node.httpAddress+path, nil)
	if err != nil {
		c.t.Fatal(err)
	}
	response, err := (&http.Client{Timeout: patience}).Do(request)
	if err != nil {
		c.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		c.t.Fatal(err)
	}
	return response.StatusCode, string(body)
}

// awaitText waits until some text has every part, and returns it.
func awaitText(t *testing.T, read func() string, parts ...string) (text string) {
	t.Helper()
	lacks := func(part string) bool { return !strings.Contains(text, part) }
	defer func() {
		if slices.ContainsFunc(parts, lacks) {
			t.Logf("it was last:\n%s", text)
		}
	}()
	eventually(t, "it says "+strings.Join(parts, ", "), func() bool {
		text = read()
		return !slices.ContainsFunc(parts, lacks)
	})
	return text
}

func TestWatchingAnIncident(t *testing.T) {
	t.Parallel()
	c := startIncident(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T, incident)
	}{
		{"top in a terminal", topInATerminal},
		{"top in a pipe", topInAPipe},
		{"completion asks the cluster", completionAsksTheCluster},
		{"metrics are conventional", metricsAreConventional},
		{"alerts and docs name real metrics", alertsAndDocsNameRealMetrics},
		{"labels are bounded", labelsAreBounded},
		{"profiles need their flag", profilesNeedTheirFlag},
		{"logs escape keys", logsEscapeKeys},
		{"redact-keys hides keys", redactKeysHidesKeys},
		{"the dashboard", theDashboardShowsIt}, // last, since it kills a node
	} {
		t.Run(test.name, func(t *testing.T) {
			copied := *c.cluster
			copied.t = t
			test.run(t, incident{&copied})
		})
	}
}

func profilesNeedTheirFlag(t *testing.T, c incident) {
	const path = "/debug/pprof/goroutine?debug=1"
	if code, body := c.fetch(c.nodes[0], path); code != http.StatusOK || !strings.Contains(body, "goroutine profile") {
		t.Errorf("with --pprof: %d, %.100s", code, body)
	}
	if code, _ := c.fetch(c.nodes[1], path); code != http.StatusNotFound {
		t.Errorf("without --pprof: %d", code)
	}
}

func (c incident) logs() (all string) {
	for _, node := range c.nodes {
		all += node.log()
	}
	return all
}

// wantInert checks that no part of awkwardKey that acts has come through.
func wantInert(t *testing.T, what, text string) {
	t.Helper()
	for _, raw := range []string{"\x1b", "\a", "\u202e", "\xff"} {
		if strings.Contains(text, raw) {
			t.Errorf("there is a raw %q in %s", raw, what)
		}
	}
}

func logsEscapeKeys(t *testing.T, c incident) {
	wantInert(t, "the logs", awaitText(t, c.logs, "titled"))
	wantInert(t, "kvctl events", awaitText(t, func() string { return c.ok("events") }, "titled"))
	wantInert(t, "kvctl hot", awaitText(t, func() string { return c.ok("hot") }, "titled"))
}
