package chaos

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

// Whatever is in a saved run's files, Check either judges it or says that it is damaged.
// What it accepts is the same after it has been saved again.
func FuzzCheckSavedRun(f *testing.F) {
	const record = `{"format": 1, "calls": 3, "seed": 7, "workloads": ["hot"], "limited": true, "actions": {"split": 3},
		"faults": [{"name": "pause", "fired": true, "start_ns": 1, "end_ns": 3}], "exits": [{"node": "kvd-1"}],
		"permits": [{"tenant": "t", "key": "k", "staleness_ns": 5, "until_ns": 9}],
		"aftermath": {"partitions": [{"id": 2, "start": "(start)", "end": "(end)"}], "comparisons": [{"partition": 2, "complete": true}]}}`
	const calls = `{"end_ns": 1, "request": {"workload": "W", "kind": "put", "tenant": "t", "key": "k", "value": "1", "request_id": "r", "ttl_ns": 3}, "reply": {"outcome": "done", "version": 1}}
{"start_ns": 2, "end_ns": 3, "request": {"workload": "W", "kind": "get", "tenant": "t", "key": "k"}, "reply": {"outcome": "done"}}
{"start_ns": 4, "end_ns": 5, "backup": 1, "request": {"workload": "W", "kind": "scan", "tenant": "t"}, "reply": {"outcome": "done", "keys": ["j", "k"], "values": ["2", "1"]}}
`
	for _, workload := range []history.Workload{history.Register, history.Counter, history.Set, history.Sequence, history.Hot, history.Expiry, history.Twin} {
		f.Add(record, strings.ReplaceAll(calls, "W", string(workload)))
	}
	f.Add(record, strings.NewReplacer("W", "twin", `["2", "1"]`, `["2"]`).Replace(calls))
	const txn = `{"end_ns": 1, "request": {"workload": "W", "kind": "txn", "calls": [{"kind": "increment", "key": "k", "delta": 1, "max": 1}]}, "reply": {"outcome": "done", "results": [{"outcome": "done", "number": 1}]}}
`
	for _, workload := range []history.Workload{history.Transfer, history.Checkout, history.Group, history.Redis} {
		f.Add(record, strings.ReplaceAll(txn+calls[strings.Index(calls, "\n")+1:], "W", string(workload)))
	}
	f.Add(record, calls[:len(calls)/2])
	f.Add("null", "")
	f.Fuzz(func(t *testing.T, record, calls string) {
		dir := t.TempDir()
		for name, text := range map[string]string{"run.json": record, "history.jsonl": calls} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		first, err := Check(dir)
		if errors.Is(err, ErrInvalid) {
			return
		} else if err != nil {
			t.Fatal(err)
		}
		if err := must(history.Load(dir)).Save(dir); err != nil {
			t.Fatal(err)
		}
		if again := must(Check(dir)); again.Verdict != first.Verdict || again.Operations != first.Operations || !reflect.DeepEqual(again.Faults, first.Faults) {
			t.Fatalf("the run is\n%s\nand once it is saved again\n%s", describe(first), describe(again))
		}
	})
}
