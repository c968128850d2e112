package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

const childStopTimeout = 10 * time.Second

// children are the processes that "kvd dev" has started, one for each node.
type children struct {
	all     []*child
	exited  chan *child // has room for all
	running sync.WaitGroup
}

type child struct {
	listen, http, resp string
	args               []string
	logPath            string
	command            *exec.Cmd
	// The node stops when its stdin is closed. The system closes it even if "kvd dev" is killed.
	stdin io.Closer
}

// startChildren starts the nodes. If it fails, it still returns those that it has started, so that
// the caller can stop them.
func startChildren(options devOptions) (*children, error) {
	started := &children{exited: make(chan *child, options.nodes)}
	if err := os.MkdirAll(options.dataDir, 0o700); err != nil {
		return started, fmt.Errorf("%w; choose another --data-dir", err)
	}
	for i := range options.nodes {
		dir := filepath.Join(options.dataDir, fmt.Sprintf("node-%d", i+1))
		c := &child{listen: options.address(2 * i), http: options.address(2*i + 1), logPath: dir + ".log"}
		c.args = []string{"--data-dir", dir, "--listen", c.listen, "--http", c.http, "--join", options.endpoints(), "--memory", options.memory.String()}
		if c.resp = options.respAddress(i); c.resp != "" {
			c.args = append(c.args, "--resp", c.resp)
		}
		if err := c.start(); err != nil {
			return started, fmt.Errorf("start the node at %s: %w", c.listen, err)
		}
		started.all = append(started.all, c)
		started.running.Go(func() {
			_ = c.command.Wait() // exitReason tells how it ended
			started.exited <- c
		})
	}
	return started, nil
}

func (c *child) start() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	log, err := os.OpenFile(c.logPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	c.command = exec.Command(self, append(slices.Clone(c.args), "--"+supervisedFlag)...)
	c.command.Stdout, c.command.Stderr = log, log
	// Variables that are meant for one node must not apply to all.
	c.command.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, envPrefix) && !strings.HasPrefix(v, envPrefix+"LOG_")
	})
	if c.stdin, err = c.command.StdinPipe(); err != nil {
		return err
	}
	return c.command.Start()
}

// exitReason says why a node that has exited did so.
func (c *child) exitReason() string {
	state := c.command.ProcessState
	log, err := os.ReadFile(c.logPath)
	if err != nil || state.ExitCode() != exitFailure && state.ExitCode() != exitGone {
		return state.String()
	}
	text := strings.TrimSpace(string(log))
	return strings.TrimPrefix(text[strings.LastIndexByte(text, '\n')+1:], "kvd: ")
}

func (f *children) stop() {
	for _, c := range f.all {
		_ = c.stdin.Close()
	}
	kill := time.AfterFunc(childStopTimeout, func() {
		for _, c := range f.all {
			_ = c.command.Process.Kill()
		}
	})
	defer kill.Stop()
	f.running.Wait()
}
