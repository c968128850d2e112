package process

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/run"
	"github.com/heatsink-kv/heatsink/internal/testkit/faultpipe"
)

// process is one run of a node, from its start to its exit.
type process struct {
	cmd     *exec.Cmd
	stdin   io.Writer
	logFrom int64 // where its part of the log begins
	ended   chan struct{}

	// Guarded by Machines.mu.
	signals []os.Signal
	paused  bool   // by a fault
	resp    string // empty until it has been read from the log
}

// Start implements run.Machines.
func (m *Machines) Start(i int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.machines[i].process != nil {
		return
	}
	if err := m.start(i); err != nil {
		m.exits = append(m.exits, run.Exit{Machine: i, At: time.Now(), Detail: err.Error()})
	}
}

func (m *Machines) start(i int) error {
	machine := m.machines[i]
	cmd := exec.Command(m.kvd, faultpipe.Subcommand, //nolint:noctx // Close ends it
		"--chaos-proxy", m.proxy, "--chaos-name", run.Name(i),
		"--data-dir", m.dataDir(i), "--listen", machine.address, "--join", strings.Join(m.addresses(), ","), "--memory", "256MiB")
	cmd.Args = append(cmd.Args, m.respFlags...)
	// The user's own settings for kvd must not send this one elsewhere.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "HEATSINK_") })
	cmd.Stderr, cmd.ExtraFiles, cmd.SysProcAttr = machine.log, []*os.File{machine.socket}, attributes()
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	reports, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	logFrom, _ := machine.log.Seek(0, io.SeekEnd)
	if err := cmd.Start(); err != nil {
		return err
	}
	machine.note("started process %d at %s", cmd.Process.Pid, machine.address)
	p := &process{cmd: cmd, stdin: stdin, logFrom: logFrom, ended: make(chan struct{})}
	machine.process = p
	machine.sendFaults()
	m.waiting.Go(func() { m.follow(i, p, reports) })
	return nil
}

// follow reads a process's reports until the process ends, and then records whether that exit was
// planned.
func (m *Machines) follow(i int, p *process, reports io.Reader) {
	defer close(p.ended)
	for lines := bufio.NewScanner(reports); lines.Scan(); {
		m.mu.Lock()
		if lines.Text() == m.machines[i].faults.HoldAt {
			m.reportReached(i)
		}
		m.mu.Unlock()
	}
	_ = p.cmd.Wait()
	state := p.cmd.ProcessState
	m.mu.Lock()
	defer m.mu.Unlock()
	machine := m.machines[i]
	machine.process = nil
	status, _ := state.Sys().(syscall.WaitStatus)
	switch {
	case state.ExitCode() == faultpipe.CrashExitCode:
		machine.note("crashed at %s", machine.faults.CrashAt)
		if machine.faults.CrashAt != "" {
			m.reportReached(i)
		}
		machine.faults.CrashAt = ""
	case state.ExitCode() == faultpipe.StartOverExitCode: // the run judges whether it had a reason
		machine.note("exited in order to start over")
	case status.Signaled() && slices.Contains(p.signals, os.Signal(status.Signal())):
	case state.Success() && slices.Contains(p.signals, os.Signal(syscall.SIGTERM)):
	default:
		detail := fmt.Sprintf("%s: %q", state, exitReason(m.logPath(i), p.logFrom))
		m.exits = append(m.exits, run.Exit{Machine: i, At: time.Now(), Detail: detail})
		machine.note("unplanned exit: %s", state)
	}
}

// sendFaults tells the running process which faults are in force. An error means that the process
// has just ended, and the next one is told when it starts.
func (m *machine) sendFaults() {
	if m.process != nil {
		_ = json.NewEncoder(m.process.stdin).Encode(m.faults)
	}
}

const notePrefix = "--- chaos "

// note adds a line about what the harness did to the node's log.
func (m *machine) note(format string, args ...any) {
	_, _ = fmt.Fprintf(m.log, "%s%s %s\n", notePrefix, time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

// exitReason returns the line of a log that best says why a process ended.
func exitReason(path string, from int64) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	last := ""
	for line := range strings.Lines(string(text[min(from, int64(len(text))):])) {
		if !strings.HasPrefix(line, notePrefix) {
			last = strings.TrimSpace(line)
		}
		if strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ") || strings.HasPrefix(line, "SIGQUIT") {
			break
		}
	}
	return last
}
