// Command kvd runs one node of a Heatsink cluster or, as "kvd dev", a whole
// cluster on this machine.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/heatsink-kv/heatsink/internal/input/flags"
	"github.com/heatsink-kv/heatsink/internal/node"
	"github.com/heatsink-kv/heatsink/internal/version"
)

const (
	exitFailure = 1
	exitUsage   = 2
	// exitGone tells a supervisor that a restart is of no use: the cluster has given this node up for good.
	exitGone  = 3
	envPrefix = "HEATSINK_"
)

// failure is an error that is not the command line's fault.
type failure struct{ error }

func (f failure) exitCode() int {
	if errors.As(f.error, new(node.GoneError)) {
		return exitGone
	}
	return exitFailure
}

func main() {
	relaxTimers()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal kills
	command, err := rootCommand().ExecuteContextC(ctx)
	if err == nil {
		return
	}
	if failed, ok := errors.AsType[failure](err); ok {
		fmt.Fprintln(os.Stderr, "kvd:", err)
		os.Exit(failed.exitCode())
	}
	fmt.Fprintf(os.Stderr, "kvd: %v (see %s --help)\n", err, command.CommandPath())
	os.Exit(exitUsage)
}

func rootCommand() *cobra.Command {
	root := serveCommand(nil)
	root.Short = "Run a Heatsink node"
	root.Long = `Run a Heatsink node.

Without --join, a new node starts a cluster of one, which others can join. With
it, a new node joins, or waits for one "kvctl init", so that all nodes can run the
same command line. A node that has data goes back to its cluster either way.

Beyond loopback a node needs certificates, which "kvctl cert create" makes, or else
--insecure.

Every flag can be given as a variable: HEATSINK_DATA_DIR for --data-dir, and so on.`
	root.Example = `  kvd dev
  kvd --data-dir /var/lib/heatsink --listen 10.0.0.1:7400 --join 10.0.0.1:7400,10.0.0.2:7400,10.0.0.3:7400 \
      --tls-ca ca.crt --tls-cert node-10.0.0.1.crt --tls-key node-10.0.0.1.key`
	root.Version = version.This.String()
	root.SilenceUsage, root.SilenceErrors = true, true
	root.CompletionOptions.DisableDefaultCmd = true
	root.PersistentPreRunE = func(command *cobra.Command, _ []string) error { return readEnvironment(command.Flags()) }
	root.AddCommand(devCommand(), salvageCommand(), underChaosCommand())
	flags.UseDecimal(root)
	return root
}

// readEnvironment fills in the flags that the command line left out.
func readEnvironment(set *pflag.FlagSet) error {
	var err error
	set.VisitAll(func(flag *pflag.Flag) {
		name := envPrefix + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		value := os.Getenv(name)
		if value == "" || flag.Changed || flag.Hidden || flag.Name == "version" || err != nil {
			return
		}
		if bad := flag.Value.Set(value); bad != nil {
			err = fmt.Errorf("%s is %q: %w", name, value, bad)
		}
	})
	return err
}
