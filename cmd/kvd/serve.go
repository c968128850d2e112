package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/heatsink-kv/heatsink/internal/node"
)

// supervisedFlag ties a node's life to that of the process that started it, even
// if that one is killed: the node stops when its standard input ends.
const supervisedFlag = "supervised"

type serveOptions struct {
	config          node.Config
	memory, maxDisk byteSize
	logs            logOptions
	supervised      bool
}

func (o *serveOptions) declare(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.StringVar(&o.config.DataDir, "data-dir", "heatsink-data", "the `directory` for this node's data")
	flags.StringVar(&o.config.Listen, "listen", "127.0.0.1:7400", "the `address` for gRPC, from clients and other nodes")
	flags.StringVar(&o.config.HTTP, "http", "127.0.0.1:7401", "the `address` for the dashboard, /metrics, /healthz and /readyz; empty for none")
	flags.StringSliceVar(&o.config.HTTPHosts, "http-hosts", nil, "further host `names` under which --http answers without TLS, with commas between")
	flags.StringVar(&o.config.RESP, "resp", "", "the `address` for Redis clients (default: none)")
	flags.StringVar(&o.config.Advertise, "advertise", "", "the `address` at which others reach this node (default: --listen)")
	flags.StringSliceVar(&o.config.Join, "join", nil, "`addresses` of nodes of the cluster, with commas between")
	flags.StringVar(&o.config.Zone, "zone", "", "the `name` of this node's failure zone; replicas are spread over zones")
	flags.Var(&o.memory, "memory", "the node's memory budget")
	flags.Var(&o.maxDisk, "max-disk", "take the disk to be no larger than this (default: its real size)")
	flags.StringVar(&o.config.TLS.CA, "tls-ca", "", "the `file` of the cluster's CAs; turns on TLS, and the check of every caller")
	flags.StringVar(&o.config.TLS.Cert, "tls-cert", "", "this node's certificate `file`; all three files are read again when they change")
	flags.StringVar(&o.config.TLS.Key, "tls-key", "", "this node's key `file`")
	flags.Var(&o.config.TLSMode, "tls-mode", "allow or prefer, which still take callers without TLS or a token while a running cluster is being locked, or require")
	flags.BoolVar(&o.config.Insecure, "insecure", false, "listen beyond loopback without requiring TLS, open to whoever reaches the ports")
	flags.BoolVar(&o.config.Pprof, "pprof", false, "serve Go's profiles at /debug/pprof/; with TLS, to admins only")
	flags.StringVar(&o.logs.level, "log-level", "info", "the least `level` to log: debug, info, warn or error")
	flags.StringVar(&o.logs.format, "log-format", "text", "the `format` of the log: text or json")
	flags.BoolVar(&o.supervised, supervisedFlag, false, "stop when standard input ends")
	flags.Lookup(supervisedFlag).Hidden = true
}

// serveCommand returns a command that runs a node. If adjust is not nil, it may change the
// configuration after the flags have been read.
func serveCommand(adjust func(*node.Config) error) *cobra.Command {
	options := serveOptions{memory: defaultMemoryBytes}
	command := &cobra.Command{Use: "kvd", Args: cobra.NoArgs}
	options.declare(command.Flags())
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		config := options.config
		config.MemoryBytes, config.MaxDiskBytes, config.Restart = int64(options.memory), int64(options.maxDisk), restart
		for _, list := range [][]string{config.Join, config.HTTPHosts} {
			for i, address := range list {
				list[i] = strings.TrimSpace(address)
			}
		}
		if config.Logger, err = options.logs.logger(command.ErrOrStderr()); err != nil {
			return err
		}
		if adjust != nil {
			if err := adjust(&config); err != nil {
				return err
			}
		}
		if err := config.Check(); err != nil {
			return err
		}
		if err := serve(command.Context(), config, options.supervised); err != nil {
			return failure{err}
		}
		return nil
	}
	return command
}

func serve(ctx context.Context, config node.Config, supervised bool) error {
	limitMemory(ctx, config.MemoryBytes)
	orphaned := make(chan struct{})
	if supervised {
		signal.Ignore(os.Interrupt) // Ctrl-C is for the supervisor
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			close(orphaned)
		}()
	}
	n, err := node.Start(config)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		config.Logger.Info("handing over and stopping")
		n.HandOver(context.WithoutCancel(ctx))
	case <-orphaned:
	case <-n.Done():
	}
	if err := errors.Join(n.Err(), n.Close()); err != nil {
		return err
	}
	config.Logger.Info("stopped")
	return nil
}

type logOptions struct{ format, level string }

func (o logOptions) logger(w io.Writer) (*slog.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(o.level)); err != nil {
		return nil, fmt.Errorf("--log-level is %q; it must be debug, info, warn or error", o.level)
	}
	options := &slog.HandlerOptions{Level: level}
	switch o.format {
	case "text":
		return slog.New(slog.NewTextHandler(w, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(w, options)), nil
	}
	return nil, fmt.Errorf("--log-format is %q; it must be text or json", o.format)
}
