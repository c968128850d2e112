//go:build unix

package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/client"
)

// asKvd makes the test binary be kvd. Its name must not begin with envPrefix, which
// "kvd dev" keeps from its nodes.
const asKvd = "TEST_AS_KVD"

func TestMain(m *testing.M) {
	if os.Getenv(asKvd) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

type process struct {
	*exec.Cmd
	mu     sync.Mutex
	output bytes.Buffer
}

func (p *process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

func (p *process) said() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

func start(t *testing.T, env []string, args ...string) *process {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	p := &process{Cmd: exec.CommandContext(ctx, os.Args[0], args...)}
	p.Env, p.Stdout, p.Stderr = append(append(os.Environ(), asKvd+"=1"), env...), p, p
	if err := p.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		cancel()
		_ = p.Wait()
	})
	return p
}

func (p *process) exitCode() int {
	_ = p.Wait()
	return p.ProcessState.ExitCode()
}

func (p *process) eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s; kvd said:\n%s", what, p.said())
		}
	}
}

func local(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

func areFree(base, count int) bool {
	for port := base; port < base+count; port++ {
		listener, err := net.Listen("tcp", local(port))
		if err != nil {
			return false
		}
		_ = listener.Close()
	}
	return true
}

// freePorts looks below the ports that systems hand out by themselves.
func freePorts(t *testing.T, count int) int {
	t.Helper()
	for range 100 {
		if base := 20000 + rand.IntN(10000); areFree(base, count) {
			return base
		}
	}
	t.Fatal("found no free ports")
	return 0
}

func httpStatus(port int, path string) int {
	response, err := http.Get("http://" + local(port) + path)
	if err != nil {
		return 0
	}
	_ = response.Body.Close()
	return response.StatusCode
}

func tenantAt(t *testing.T, port int) client.Tenant {
	t.Helper()
	c, err := client.Dial(t.Context(), []string{local(port)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c.Tenant("default")
}

func TestMistakesGetOneClearLine(t *testing.T) {
	base, dir, foreign := freePorts(t, 2), t.TempDir(), t.TempDir()
	if err := os.WriteFile(filepath.Join(foreign, "notes.txt"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	waiting := start(t, []string{"HEATSINK_DATA_DIR=" + dir, "HEATSINK_JOIN=" + local(base), "HEATSINK_LISTEN=overridden"}, "--listen", local(base), "--http", local(base+1))
	waiting.eventually(t, "it answers", func() bool { return httpStatus(base+1, "/healthz") == http.StatusOK })
	if got := httpStatus(base+1, "/readyz"); got != http.StatusServiceUnavailable {
		t.Errorf("before init, /readyz gives %d", got)
	}

	const anyPort = "--listen 127.0.0.1:0 --http= "
	unused := "--data-dir " + filepath.Join(t.TempDir(), "unused") + " "
	for _, test := range []struct {
		env, args, want string
		code            int
	}{
		{"", unused + "--listen " + local(base), "another port with --listen", exitFailure},
		{"", unused + "--listen 127.0.0.1:0 --http " + local(base+1), "another port with --http", exitFailure},
		{"", anyPort + "--data-dir " + dir, dir, exitFailure},
		{"", anyPort + "--data-dir " + foreign, foreign, exitFailure},
		{"", fmt.Sprint("dev --base-port ", base), "another port with --base-port", exitFailure},
		{"", "dev --resp 127.0.0.1:7399", "overlap those of --base-port", exitUsage},
		{"", "dev --resp 127.0.0.1:65535", "must be 1 to 65533", exitUsage},
		{"", "dev --nodes 0", "must be 1 to", exitUsage},
		{"", unused + anyPort + "--memory 768", "at least 128", exitUsage},
		{"HEATSINK_MEMORY=lots", unused + anyPort, "HEATSINK_MEMORY", exitUsage},
		{"", unused + anyPort + "--join host", "--join", exitUsage},
		{"", unused + anyPort + "--advertise 0.0.0.0:1", "--advertise", exitUsage},
		{"", unused + anyPort + "--zone a/b", "--zone", exitUsage},
		{"", unused + "--listen 7400", "HOST:PORT", exitUsage},
		{"", "dev --nodes 099", "--nodes is 99", exitUsage},
		{"HEATSINK_NODES=0100", "dev", "--nodes is 100", exitUsage},
		{"HEATSINK_MEMORY=0,01MiB", unused + anyPort, "comma", exitUsage},
		{"", "serve", "unknown command", exitUsage},
	} {
		p := start(t, strings.Fields(test.env), strings.Fields(test.args)...)
		if code := p.exitCode(); code != test.code || !strings.Contains(p.said(), test.want) || strings.Count(p.said(), "\n") != 1 {
			t.Errorf("%s kvd %s: exit %d with %q; want exit %d and one line with %q", test.env, test.args, code, p.said(), test.code, test.want)
		}
	}
}

func TestANodeAloneKeepsItsDataOverSigtermAndANewAddress(t *testing.T) {
	t.Parallel()
	base, dir := freePorts(t, 4), t.TempDir()
	for run, port := range []int{base, base + 2} {
		p := start(t, nil, "--data-dir", dir, "--listen", local(port), "--http", local(port+1))
		p.eventually(t, "it is ready", func() bool { return httpStatus(port+1, "/readyz") == http.StatusOK })
		if count, err := tenantAt(t, port).Increment(t.Context(), "runs", 1); err != nil || count != int64(run+1) {
			t.Errorf("in run %d the count is %d (error: %v)", run+1, count, err)
		}
		if err := p.Process.Signal(syscall.SIGTERM); err != nil || p.exitCode() != 0 {
			t.Errorf("after SIGTERM: %v (error: %v)\n%s", p.ProcessState, err, p.said())
		}
	}
}

func TestDevLeavesNoOrphansAndItsClusterComesBackOnOtherPorts(t *testing.T) {
	t.Parallel()
	ports, dir := freePorts(t, 12), t.TempDir()
	for run, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGINT} {
		base := ports + 6*run
		p := start(t, nil, "dev", "--base-port", fmt.Sprint(base), "--data-dir", dir)
		p.eventually(t, "it is running", func() bool { return strings.Contains(p.said(), "Ctrl-C") })
		if count, err := tenantAt(t, base+4).Increment(t.Context(), "runs", 1); err != nil || count != int64(run+1) {
			t.Errorf("in run %d the count is %d (error: %v)", run+1, count, err)
		}
		if err := p.Process.Signal(signal); err != nil {
			t.Fatal(err)
		}
		if code := p.exitCode(); signal == syscall.SIGINT && (code != 0 || !areFree(base, 6)) {
			t.Errorf("after Ctrl-C it exits with %d, perhaps before its nodes:\n%s", code, p.said())
		}
		p.eventually(t, "its nodes are gone", func() bool {
			for i := range 3 {
				if log, _ := os.ReadFile(filepath.Join(dir, fmt.Sprintf("node-%d.log", i+1))); strings.Count(string(log), "msg=stopped") != run+1 {
					return false
				}
			}
			return areFree(base, 6)
		})
	}
}
