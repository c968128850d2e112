//go:build system

package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"
)

// patience bounds every wait. It is generous, since no test is about speed.
const patience = 2 * time.Minute

// The programs under test, built once for all tests.
var kvdPath, kvctlPath string

func TestMain(m *testing.M) { os.Exit(buildAndRun(m)) }

func buildAndRun(m *testing.M) int {
	dir, err := os.MkdirTemp("", "heatsink-systemtest")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if output, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", dir, "../../../cmd/kvd", "../../../cmd/kvctl").CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "%v: %s", err, output)
		return 1
	}
	kvdPath, kvctlPath = filepath.Join(dir, "kvd"), filepath.Join(dir, "kvctl")
	return m.Run()
}

// Ports are taken below those that connections are given, so that they are still
// free when a node restarts, and in turn, so that no two tests get the same.
const firstPort, portCount = 10000, 10000

var (
	portOffset = rand.Int64N(portCount)
	portsTaken atomic.Int64
)

// freeAddress returns a loopback address at which nothing listens.
func freeAddress(t *testing.T) string {
	t.Helper()
	for range 1000 {
		address := fmt.Sprint("127.0.0.1:", firstPort+(portOffset+portsTaken.Add(1))%portCount)
		if listener, err := net.Listen("tcp", address); err == nil {
			_ = listener.Close()
			return address
		}
	}
	t.Fatal("no free port")
	return ""
}

// mustRun runs a program in a directory, and returns all that it printed.
func mustRun(t *testing.T, dir string, line ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience) // so that a program's own patience ends first
	defer cancel()
	cmd := exec.CommandContext(ctx, line[0], line[1:]...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", line, err, output)
	}
	return string(output)
}

// eventually waits until a condition holds.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(100 * time.Millisecond) {
		if t.Failed() || time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
