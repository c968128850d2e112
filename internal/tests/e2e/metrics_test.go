//go:build system

package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/heatsink-kv/heatsink/client"
)

func (c incident) metrics(node *process) string {
	c.t.Helper()
	code, text := c.fetch(node, "/metrics")
	if code != http.StatusOK {
		c.t.Fatalf("/metrics gave %d: %s", code, text)
	}
	return text
}

func (c incident) allMetrics() (all string) {
	for _, node := range c.nodes {
		all += c.metrics(node)
	}
	return all
}

func metricsAreConventional(t *testing.T, c incident) {
	all := awaitText(t, c.allMetrics,
		"heatsink_cluster_healthy 1\n", `heatsink_cluster_nodes{state="live"} 3`,
		`heatsink_cluster_remedies{remedy="isolate"} 1`, `heatsink_cluster_remedies{remedy="limit"} 1`,
		`heatsink_hot_key_operations_per_second{diagnosis="read-hot-key",key="<img src=x id=made>\\x1b]2;titled`,
		`heatsink_hot_tenant_operations_per_second{diagnosis="",remedy="isolate",tenant="acme"}`)
	wantInert(t, "/metrics", all)
	if n := strings.Count(all, "\nheatsink_cluster_healthy "); n != 1 {
		t.Errorf("%d nodes speak for the cluster, so a sum would be wrong", n)
	}
	for _, counted := range []string{
		`requests_total{code="ok",kind="get"}`, `requests_total{code="throttled",kind="get"}`, `request_duration_seconds_count{kind="get"}`,
	} {
		if !regexp.MustCompile(regexp.QuoteMeta(counted) + ` [1-9]`).MatchString(all) {
			t.Errorf("no node counts %s", counted)
		}
	}
	for _, node := range c.nodes {
		if problems, err := promlint.New(strings.NewReader(c.metrics(node))).Lint(); err != nil || len(problems) > 0 {
			t.Errorf("promlint: %v, %v", problems, err)
		}
	}
}

var (
	ownMetric = regexp.MustCompile(`heatsink_[a-z_]+`)
	// A selector is a metric with the labels that it must have.
	selector = regexp.MustCompile(`(heatsink_[a-z_]+)(?:\{([^}]*)\})?`)
)

func alertsAndDocsNameRealMetrics(t *testing.T, c incident) {
	var samples []string
	for line := range strings.Lines(awaitText(t, c.allMetrics, "heatsink_hot_key_", "heatsink_hot_tenant_")) {
		if strings.HasPrefix(line, "heatsink_") {
			samples = append(samples, line)
		}
	}
	// Only a node with TLS has these.
	samples = append(samples, "heatsink_certificate_expiry_timestamp_seconds", "heatsink_token_expiry_timestamp_seconds", "heatsink_open_calls_total", "heatsink_open_streams")
	documented := map[string]bool{}
	for _, path := range []string{"../../../docs/guides/alerts.yml", "../../../docs/reference/metrics.md"} {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, named := range selector.FindAllStringSubmatch(string(text), -1) {
			documented[named[1]] = true
			if !slices.ContainsFunc(samples, func(sample string) bool { return selects(named[1], named[2], sample) }) {
				t.Errorf("%s names %s, which no node has", path, named[0])
			}
		}
	}
	for _, sample := range samples {
		if name := ownMetric.FindString(sample); !documented[name] && !documented[familyOf(name)] {
			t.Fatalf("%s is not documented", name)
		}
	}
}

func familyOf(name string) string {
	return regexp.MustCompile(`_(bucket|sum|count)$`).ReplaceAllString(name, "")
}

// selects understands labels that are matched with = alone. Of one that is matched with !~, it asks only that it exists.
func selects(name, labels, sample string) bool {
	has := ownMetric.FindString(sample)
	return (has == name || familyOf(has) == name) &&
		!slices.ContainsFunc(strings.Split(labels, ","), func(label string) bool {
			wanted, _, _ := strings.Cut(label, "!~")
			return !strings.Contains(sample, strings.TrimSpace(wanted))
		})
}

// series returns those of all nodes, but for the few that name what is hot.
func (c incident) series() (all map[string]bool, named int) {
	all = map[string]bool{}
	for line := range strings.Lines(c.allMetrics()) {
		if strings.HasPrefix(line, "heatsink_hot_") {
			named++
		} else if strings.HasPrefix(line, "heatsink_") {
			all[line[:strings.LastIndexByte(line, ' ')]] = true
		}
	}
	return all, named
}

func labelsAreBounded(t *testing.T, c incident) {
	before, _ := c.series()
	var callers []*client.Client
	for caller := range 3 {
		callers = append(callers, c.dial(client.WithName(fmt.Sprint("caller-", caller))))
	}
	c.ok("partition", "split", "key-0", "--tenant", "tenant-1-0")
	// A key is listed only while it has traffic.
	awaitText(t, func() string {
		for caller, connected := range callers {
			for i := range 15 {
				if _, err := connected.Tenant(fmt.Sprint("tenant-", caller, "-", i)).Put(t.Context(), fmt.Sprint("key-", i), nil); err != nil {
					t.Fatal(err)
				}
			}
		}
		return c.ok("hot")
	}, "key-")
	after, named := c.series()
	maps.DeleteFunc(after, func(series string, _ bool) bool { return before[series] })
	if len(after) > 0 || named > 20 {
		t.Errorf("more tenants, keys, callers and partitions gave %d named series, and added %v", named, after)
	}
}
