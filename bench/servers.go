package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"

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
	// Otherwise the load might go to a server that is not ours.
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
		// What Go would choose, had the node started inside its cap. The user's wins.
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
	var addresses []string
	for _, p := range s {
		addresses = append(addresses, p.address)
	}
	return addresses
}

// kill is quicker than asking, and loses nothing.
func (s servers) kill() {
	for _, p := range s {
		_ = p.cmd.Process.Kill() // fails only if it has exited
	}
	for _, p := range s {
		<-p.exited
	}
}

// casualty returns the last words of a server that has exited, if one has.
func (s servers) casualty() error {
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

// explain puts a server's death, which is the likely cause, in place of err.
func (s servers) explain(err error) error {
	if death := s.casualty(); death != nil {
		return death
	}
	return err
}

// awaitReady waits until ready has nothing to object to.
func (s servers) awaitReady(ctx context.Context, ready func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, layoutTimeout)
	defer cancel()
	for {
		why := ready(ctx)
		if err := s.casualty(); err != nil || why == nil {
			return err
		}
		if !syncx.Sleep(ctx, quickPoll) {
			return fmt.Errorf("the cluster was not ready within %s: %w", layoutTimeout, why)
		}
	}
}
