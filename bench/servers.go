package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"

	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// servers are the processes of one store.
type servers []*process

type process struct {
	address, logPath string
	cmd              *exec.Cmd
	exited           chan struct{}
}

func (p *process) start(program string, args []string, capped bool) error {
	// If another program has the port, the load must not go to it.
	listener, err := net.Listen("tcp", p.address)
	if err != nil {
		return fmt.Errorf("%w; choose another --base-port", err)
	}
	_ = listener.Close() // it has no connections
	log, err := os.Create(p.logPath)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }() // the child has its own
	p.cmd, p.exited = exec.Command(program, args...), make(chan struct{})
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = log, log, dieWithParent()
	if capped {
		// This is what Go would choose if the node had started inside its cap. A GOMAXPROCS in the
		// environment overrides it.
		p.cmd.Env = append([]string{"GOMAXPROCS=2"}, os.Environ()...)
	}
	if err := p.cmd.Start(); err != nil {
		return err
	}
	go func() {
		_ = p.cmd.Wait() // its log says why
		close(p.exited)
	}()
	return nil
}

func (s servers) addresses() []string {
	return slicex.Map(s, func(p *process) string { return p.address })
}

// kill ends the servers at once. That is quicker than a clean shutdown, and loses no acknowledged
// write.
func (s servers) kill() {
	for _, p := range s {
		_ = p.cmd.Process.Kill() // fails only if it has exited
	}
	for _, p := range s {
		<-p.exited
	}
}

// firstExit returns an error with the end of its log, if a server has exited.
func (s servers) firstExit() error {
	const lastBytes = 4000
	for _, p := range s {
		select {
		case <-p.exited:
			log, _ := os.ReadFile(p.logPath)
			return fmt.Errorf("the server at %s exited:\n%s", p.address, log[max(0, len(log)-lastBytes):])
		default:
		}
	}
	return nil
}

// explain returns a server's exit in place of err, if one has exited, since that is the likely cause.
func (s servers) explain(err error) error { return cmp.Or(s.firstExit(), err) }

// awaitReady polls until ready returns nil.
func (s servers) awaitReady(ctx context.Context, ready func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, layoutTimeout)
	defer cancel()
	for {
		why := ready(ctx)
		if err := s.firstExit(); err != nil || why == nil {
			return err
		}
		if !syncx.Sleep(ctx, quickPoll) {
			return fmt.Errorf("the cluster was not ready within %s: %w", layoutTimeout, why)
		}
	}
}
