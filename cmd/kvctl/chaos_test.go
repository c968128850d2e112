package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heatsink-kv/heatsink/chaos"
)

func TestChaosCheckShowsAStaleReadAndFails(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"run.json": `{"format": 1, "calls": 2, "seed": 7, "actions": {"split": 3}, "faults": [{"name": "pause", "fired": true}, {"name": "wipe"}]}`,
		"history.jsonl": `{"end_ns": 1, "request": {"workload": "hot", "kind": "put", "key": "k\u001b", "value": "a"}, "reply": {"outcome": "done", "version": 1}}
{"start_ns": 2, "end_ns": 3, "request": {"workload": "hot", "kind": "get", "key": "k\u001b"}, "reply": {"outcome": "done"}}`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	s := shell{t: t}
	text := s.run("chaos check " + dir)
	for _, want := range []string{"already been replaced", `get "/k\x1b" -> absent`, filepath.Join(dir, "hot-reads-1.html"), "FAIL: seed 7, 2 calls"} {
		if text.code != exitNo || !strings.Contains(text.stdout, want) {
			t.Errorf("exit code %d; want 1 and %q in:\n%s%s", text.code, want, text.stdout, text.stderr)
		}
	}

	var result struct {
		Verdict          string
		Seed, Operations int
		Faults, Actions  map[string]int
	}
	if err := json.Unmarshal([]byte(s.run("chaos check -o json "+dir).stdout), &result); err != nil {
		t.Fatal(err)
	}
	if fired, listed := result.Faults["wipe"]; result.Verdict != "fail" || result.Seed != 7 || result.Operations != 2 ||
		result.Faults["pause"] != 1 || fired != 0 || !listed || result.Actions["split"] != 3 {
		t.Errorf("the JSON is %+v", result)
	}
}

func TestChaosRefusesBadInputAsUsage(t *testing.T) {
	for _, line := range []string{"chaos run --nodes 2", "chaos run --duration 1s", "chaos run --runs 0", "chaos run --runs 100000", "chaos run --runs 2 --nodes 2", "chaos check", "chaos check " + t.TempDir()} {
		if got := (shell{t: t}).run(line); got.code != exitUsage || strings.Count(got.stderr, "\n") != 1 {
			t.Errorf("kvctl %s: exit code %d, %q; want 2 and one line", line, got.code, got.stderr)
		}
	}
}

func TestLineOfAChaosSeriesSaysWhatFailedAndWhereItIsKept(t *testing.T) {
	failed := chaos.Result{Verdict: chaos.Fail, Seed: 7, Operations: 2, Dir: "runs/seed-7", Checks: []chaos.CheckResult{
		{Name: "scans", Verdict: chaos.Pass}, {Name: "expiry", Verdict: chaos.Fail}, {Name: "recovery", Verdict: chaos.Inconclusive},
	}}
	if got, want := describeChaosRun(chaos.SeriesRun{Result: failed}), "FAIL: seed 7, 2 calls (expiry), saved in runs/seed-7"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
