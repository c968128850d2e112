// Command kvctl reads, writes and operates a Heatsink cluster.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/mattn/go-isatty"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C kills
	out := &output{stdout: os.Stdout, stderr: os.Stderr, stdoutIsTerminal: isTerminal(os.Stdout), stderrIsTerminal: isTerminal(os.Stderr)}
	a := &app{getenv: os.Getenv, stdin: os.Stdin, stdinIsTerminal: isTerminal(os.Stdin), conn: new(connector), out: out}
	os.Exit(int(a.run(ctx, os.Args[1:])))
}

func isTerminal(f *os.File) bool { return isatty.IsTerminal(f.Fd()) }
