// Command bench measures Heatsink on this machine and holds the figures against
// their targets. It starts every node itself, on loopback.
//
// Machines drift, so a throughput is given as a ratio of two sides that are run in
// turns, and most figures are the median of several such pairs.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	// The load generator shares the machine with the nodes, and its heap is small, so it collects
	// rarely.
	debug.SetGCPercent(400)
	// Whichever signal ends the command, it must first remove its nodes and cgroups.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE)
	root := &cobra.Command{Use: "bench", Short: "Measure Heatsink against its targets", SilenceUsage: true, SilenceErrors: true}
	root.CompletionOptions.DisableDefaultCmd = true
	root.AddCommand(skewCommand(), peersCommand(), featuresCommand(), scaleCommand(), soakCommand(), timelineCommand())
	err := root.ExecuteContext(ctx)
	stop()
	if err != nil {
		progressf("bench: %v", err)
		os.Exit(1)
	}
}

func progressf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }
