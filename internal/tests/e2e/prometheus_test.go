//go:build system

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

const guides = "../../../docs/guides/"

// prometheus is a real one, which scrapes a cluster as the job heatsink and has the guide's alerts.
type prometheus struct {
	t       *testing.T
	address string
}

func startPrometheus(t *testing.T, nodes []*process) prometheus {
	t.Helper()
	p, dir := prometheus{t, freeAddress(t)}, t.TempDir()
	var targets []string
	for _, node := range nodes {
		targets = append(targets, strconv.Quote(node.httpAddress))
	}
	rules, err := filepath.Abs(guides + "alerts.yml")
	if err != nil {
		t.Fatal(err)
	}
	config := fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: heatsink, static_configs: [{targets: [%s]}]}]
`, rules, strings.Join(targets, ", "))
	if err := os.WriteFile(filepath.Join(dir, "prometheus.yml"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	var log strings.Builder
	cmd := exec.Command("prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address="+p.address)
	cmd.Dir, cmd.Stderr, cmd.SysProcAttr = dir, &log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		t.Fatalf("this test needs Prometheus: %v", err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		if _ = cmd.Wait(); t.Failed() {
			t.Logf("Prometheus logged:\n%s", &log)
		}
	})
	return p
}

// askPrometheus returns the data of an answer of its API.
func askPrometheus[T any](p prometheus, path string) (data T, err error) {
	response, err := http.Get("http://" + p.address + "/api/v1/" + path)
	if err != nil {
		return data, err
	}
	defer func() { _ = response.Body.Close() }()
	var answer struct {
		Error string
		Data  T
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || answer.Error != "" {
		return data, fmt.Errorf("%s: %s (%v)", response.Status, answer.Error, err) //nolint:errorlint // it may be nil
	}
	return answer.Data, nil
}

// sample is one series of a query's result. Its value is a time, and a number as a string.
type sample struct {
	Metric map[string]string
	Value  [2]json.RawMessage
}

func (s sample) number() float64 {
	n, _ := strconv.ParseFloat(strings.Trim(string(s.Value[1]), `"`), 64)
	return n
}

func (p prometheus) tryQuery(query string) ([]sample, error) {
	data, err := askPrometheus[struct{ Result []sample }](p, "query?query="+url.QueryEscape(query))
	return data.Result, err
}

func (p prometheus) query(query string) []sample {
	p.t.Helper()
	samples, err := p.tryQuery(query)
	if err != nil {
		p.t.Fatalf("%s: %v", query, err)
	}
	return samples
}

// await waits until a query returns something, and so for Prometheus to start.
func (p prometheus) await(query string) (samples []sample) {
	p.t.Helper()
	eventually(p.t, query, func() bool {
		samples, _ = p.tryQuery(query)
		return len(samples) > 0
	})
	return samples
}

// alerts returns the query of each alert that Prometheus has loaded.
func (p prometheus) alerts() map[string]string {
	p.t.Helper()
	type rule struct{ Name, Query, LastError string }
	data, err := askPrometheus[struct{ Groups []struct{ Rules []rule } }](p, "rules")
	if err != nil || len(data.Groups) != 1 {
		p.t.Fatalf("the rules are %v: %v", data, err)
	}
	queries := map[string]string{}
	for _, r := range data.Groups[0].Rules {
		if queries[r.Name] = r.Query; r.LastError != "" {
			p.t.Errorf("%s: %s", r.Name, r.LastError)
		}
	}
	return queries
}
