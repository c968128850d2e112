package history

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

func saved(t *testing.T) (*Record, string) {
	t.Helper()
	record := &Record{
		Seed: 1<<64 - 1, Actions: map[string]int{"split": 2}, Recovery: &Recovery{Healed: time.Second},
		Faults:   []Fault{{Name: "pause", Fired: true}},
		Watchers: []Watcher{{Watched: Watched{Prefix: "k"}, Updates: []Update{{Events: []State{{Key: "k"}}, Synced: true}}}},
		Calls: []Call{
			{End: 5, Request: Request{Kind: Put, Key: "k", IfVersion: new(Version)}, Reply: Reply{Outcome: Unknown}},
			{End: 6, Request: Request{Kind: Scan}, Reply: Reply{Outcome: Done, Keys: []string{"k"}}},
		},
	}
	dir := t.TempDir()
	if err := record.Save(dir); err != nil {
		t.Fatal(err)
	}
	return record, dir
}

func TestLoadReturnsWhatWasSaved(t *testing.T) {
	record, dir := saved(t)
	if loaded, err := Load(dir); err != nil || !reflect.DeepEqual(loaded, record) {
		t.Fatalf("loaded %+v, %v; want %+v", loaded, err, record)
	}
}

func TestLoadRefusesDamage(t *testing.T) {
	for _, damage := range []struct{ file, text, want string }{
		{recordFile, "{", "is damaged"},
		{recordFile, `{"format": 2}`, "has format 2"},
		{watchersFile, "", "has 0 watchers, but the run made 1"},
		{callsFile, "", "has 0 calls, but the run made 2"},
		{callsFile, `{"request": {"kind": "get"}, "reply": {"outcome": "fine"}}`, `call 1: "fine" is no outcome`},
		{callsFile, `{"request": {"kind": "jump"}}`, "no kind of call"},
		{callsFile, `{"request": {"kind": "txn", "calls": [{"kind": "get"}]}, "reply": {"outcome": "done"}}`, "1 calls and 0 results"},
		{callsFile, `{"request": {"kind": "txn", "calls": [{"kind": "txn"}]}, "reply": {"outcome": "unknown"}}`, "a transaction inside"},
		{callsFile, `{"start_ns": 1, "request": {"kind": "get"}, "reply": {"outcome": "done"}}`, "ends before it starts"},
	} {
		_, dir := saved(t)
		if err := os.WriteFile(filepath.Join(dir, damage.file), []byte(damage.text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Load(dir); err == nil || !strings.Contains(err.Error(), damage.want) {
			t.Errorf("with %s as %q the error is %v; want %q", damage.file, damage.text, err, damage.want)
		}
	}
}
