package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// kvd returns the path of the program, which is built once for all tests.
var kvd func() string

func TestMain(m *testing.M) {
	dir := must(os.MkdirTemp("", "heatsink-kvd-"))
	defer func() { _ = os.RemoveAll(dir) }()
	kvd = sync.OnceValue(func() string {
		if out, err := exec.CommandContext(context.Background(), "go", "build", "-o", dir, module+"/cmd/kvd").CombinedOutput(); err != nil {
			panic(fmt.Sprintf("build kvd: %v\n%s", err, out))
		}
		return filepath.Join(dir, "kvd")
	})
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func describe(result *Result) string { return string(must(json.MarshalIndent(result, "", "  "))) }

func wantPass(t *testing.T, result *Result) {
	t.Helper()
	if result.Verdict != Pass {
		t.Fatalf("the run did not pass:\n%s", describe(result))
	}
}

func TestShortRun(t *testing.T) {
	t.Parallel()
	result := must(Run(t.Context(), Options{Seed: 1, Duration: 12 * time.Second, Nodes: 4, Kvd: kvd(), Progress: func(line string) { t.Log(line) }}))
	wantPass(t, result) // a run that fails is kept
	defer func() { _ = os.RemoveAll(result.Dir) }()
	for _, action := range []string{"split", "truncation"} {
		if result.Actions[action] == 0 {
			t.Errorf("no %s was seen among %v", action, result.Actions)
		}
	}
	if again := must(Check(result.Dir)); !reflect.DeepEqual(again, result) {
		t.Errorf("judged again, the run is\n%s\nand not\n%s", describe(again), describe(result))
	}
}

func TestInterruptedRunIsInconclusiveAndLeavesNothingRunning(t *testing.T) {
	t.Parallel()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	result := must(Run(ctx, Options{Duration: 5 * time.Second, Nodes: 3, Faults: []string{"pause"}, Kvd: kvd(), Dir: t.TempDir(), Progress: func(line string) {
		if strings.Contains(line, "pause:") {
			interrupt()
		}
	}}))
	if result.Verdict != Inconclusive || !strings.Contains(describe(result), "interrupted") {
		t.Errorf("the result is\n%s", describe(result))
	}
	for node := 1; node <= 3; node++ {
		log := must(os.ReadFile(filepath.Join(result.Dir, fmt.Sprintf("kvd-%d.log", node))))
		pid := must(strconv.Atoi(string(regexp.MustCompile(`started process (\d+)`).FindSubmatch(log)[1])))
		if must(os.FindProcess(pid)).Signal(syscall.Signal(0)) == nil {
			t.Errorf("process %d is still there", pid)
		}
	}
	if _, err := os.Stat(filepath.Join(result.Dir, "data")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the data directories are left: %v", err)
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	t.Parallel()
	occupied := t.TempDir()
	must(os.MkdirTemp(occupied, "data"))
	for want, spoil := range map[string]func(*Options){
		"nodes is 2; it must be 3 to 9": func(o *Options) { o.Nodes = 2 },
		"duration is -1s":               func(o *Options) { o.Duration = -time.Second },
		`there is no fault "flood"`:     func(o *Options) { o.Faults = []string{"flood"} },
		"is not a kvd":                  func(o *Options) { o.Kvd = filepath.Join(occupied, "kvd") },
		"is not empty":                  func(o *Options) { o.Dir = occupied },
	} {
		options := Options{Duration: time.Minute, Nodes: 4, Kvd: kvd()}
		spoil(&options)
		if _, err := Run(t.Context(), options); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v; want %q", err, want)
		}
	}
	if _, err := Check(occupied); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), "holds no chaos run") {
		t.Errorf("checking a directory without a run: %v", err)
	}
}
