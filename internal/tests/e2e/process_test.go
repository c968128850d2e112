//go:build system

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// process is one kvd, which can be started again and again. Its fields may be
// changed whenever it is not running.
type process struct {
	t *testing.T
	// address is for gRPC.
	address, httpAddress string
	dataDir              string
	// program is the command line up to the flags: kvd, or something that runs it.
	program []string
	// flags come last, so they override the harness's own.
	flags []string
	env   []string

	logPath string
	cmd     *exec.Cmd
	exited  chan struct{}
}

// newProcess prepares a kvd on ports and a directory of its own. It is killed when
// the test ends, and the end of its log is shown if the test failed.
func newProcess(t *testing.T, flags ...string) *process {
	dir := t.TempDir()
	p := &process{
		t: t, address: freeAddress(t), httpAddress: freeAddress(t), dataDir: filepath.Join(dir, "data"),
		program: []string{kvdPath}, flags: slices.Clone(flags), logPath: filepath.Join(dir, "log"),
	}
	t.Cleanup(func() {
		if p.running() {
			p.kill()
		}
		if t.Failed() {
			lines := strings.Split(p.log(), "\n")
			t.Logf("the log of %s ends:\n%s", p.address, strings.Join(lines[max(0, len(lines)-40):], "\n"))
		}
	})
	return p
}

// start does not wait for the node to be ready.
func (p *process) start() {
	p.t.Helper()
	log, err := os.OpenFile(p.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		p.t.Fatal(err)
	}
	defer func() { _ = log.Close() }()
	own := []string{"--supervised", "--data-dir", p.dataDir, "--listen", p.address, "--http", p.httpAddress, "--memory", "256MiB"}
	cmd := exec.Command(p.program[0], slices.Concat(p.program[1:], own, p.flags)...)
	cmd.Stdout, cmd.Stderr, cmd.Env = log, log, append(os.Environ(), p.env...)
	// A supervised node stops when this pipe closes, so none outlives the tests.
	if _, err := cmd.StdinPipe(); err != nil {
		p.t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		p.t.Fatal(err)
	}
	exited := make(chan struct{})
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // wait reports the exit code
		close(exited)
	}()
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.cmd != nil
	}
}

// wait returns the exit code, once the process has ended.
func (p *process) wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.t.Fatalf("%s did not exit", p.address)
	}
	return p.cmd.ProcessState.ExitCode()
}

// stop sends SIGTERM, and expects a clean exit.
func (p *process) stop() {
	p.t.Helper()
	if err := p.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		p.t.Fatalf("stop %s: %v", p.address, err)
	}
	if code := p.wait(); code != 0 {
		p.t.Fatalf("%s exited with %d after SIGTERM", p.address, code)
	}
}

// kill is kill -9.
func (p *process) kill() {
	p.t.Helper()
	_ = p.cmd.Process.Kill() // it may have ended by itself
	p.wait()
}

// log returns all that the process has printed, over all its starts.
func (p *process) log() string {
	text, _ := os.ReadFile(p.logPath) // missing before the first start
	return string(text)
}
