package main

import (
	"fmt"
	"net"
	"os"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/node"
	"github.com/heatsink-kv/heatsink/internal/testkit/faultpipe"
)

// underChaosCommand runs a node for the chaos harness. It is the only part of kvd that injects
// faults. It takes them from the process that started it, never from the network or the
// environment.
func underChaosCommand() *cobra.Command {
	var proxy, name string
	cmd := serveCommand(func(config *node.Config) error {
		listener, err := net.FileListener(os.NewFile(faultpipe.ListenerFD, "listener"))
		if err != nil {
			return fmt.Errorf("%s is started by `kvctl chaos run` alone: %w", faultpipe.Subcommand, err)
		}
		receiver := faultpipe.Receive(os.Stdin, os.Stdout, os.Exit)
		config.HTTP = ""
		config.Restart = func() error { os.Exit(faultpipe.StartOverExitCode); return nil }
		config.Seams = node.Seams{
			Listener:    listener,
			DialOptions: []grpc.DialOption{grpc.WithContextDialer(faultpipe.Dialer(proxy, name))},
			Wall:        func() time.Time { return time.Now().Add(receiver.ClockOffset()) },
			Reached:     receiver.Reached,
		}
		return nil
	})
	cmd.Use, cmd.Short, cmd.Long, cmd.Example = faultpipe.Subcommand, "Run a node for kvctl chaos", "", ""
	cmd.Hidden = true
	cmd.Flags().StringVar(&proxy, "chaos-proxy", "", "the address of the harness's proxy")
	cmd.Flags().StringVar(&name, "chaos-name", "", "this node's name at the proxy")
	cmd.AddCommand(&cobra.Command{
		Use:   "points",
		Short: "List the crash points",
		Args:  cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			for _, point := range node.CrashPoints() {
				_, _ = fmt.Fprintln(cmd.OutOrStdout(), point)
			}
		},
	})
	return cmd
}
