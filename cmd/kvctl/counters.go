package main

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/client"
)

const counterTTLUsage = "expire the counter after this long, if this call creates it"

type (
	counterJSON struct {
		keyJSON
		Value int64 `json:"value"`
	}
	addedJSON struct {
		keyJSON
		Added int64 `json:"added"`
	}
)

func incrCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "incr KEY", Short: "Change a counter and print its new value", Args: arguments(1, 1),
		Long:    "Change a counter and print its new value. A counter is a value that reads as a\ndecimal int64; an absent key counts as 0.",
		Example: "  kvctl incr visits\n  kvctl incr stock/7 --by -1 --min 0",
	}
	by, options := incrFlags(cmd)
	requestID := requestIDFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.conn.withTenant(cmd, changes, func(ctx context.Context, t client.Tenant) error {
			value, err := t.Increment(ctx, args[0], *by, append(options(), client.RequestID(*requestID))...)
			if err != nil {
				return err
			}
			return a.out.print(counterJSON{jsonKey(args[0]), value}, func(w io.Writer) { linef(w, "%d", value) })
		})
	}
	return cmd
}

func incrFlags(cmd *cobra.Command) (by *int64, options func() []client.IncrementOption) {
	flags := cmd.Flags()
	by = flags.Int64("by", 1, "the amount, which may be negative")
	lowest := flags.Int64("min", 0, "change nothing if the counter would fall below this")
	highest := flags.Int64("max", 0, "change nothing if the counter would rise above this")
	ttl := flags.Duration("ttl", 0, counterTTLUsage)
	return by, func() []client.IncrementOption {
		return given(cmd, map[string]client.IncrementOption{"min": client.Min(*lowest), "max": client.Max(*highest), "ttl": client.TTL(*ttl)})
	}
}

func addCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "add KEY", Short: "Change a counter without reading it", Args: arguments(1, 1),
		Example: "  kvctl add likes/7\n  kvctl add bytes-sent --by 4096",
	}
	by, options := addFlags(cmd)
	requestID := requestIDFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.conn.withTenant(cmd, changes, func(ctx context.Context, t client.Tenant) error {
			if err := t.Add(ctx, args[0], *by, append(options(), client.RequestID(*requestID))...); err != nil {
				return err
			}
			return a.out.print(addedJSON{jsonKey(args[0]), *by}, func(w io.Writer) { linef(w, "added %d", *by) })
		})
	}
	return cmd
}

func addFlags(cmd *cobra.Command) (by *int64, options func() []client.AddOption) {
	by = cmd.Flags().Int64("by", 1, "the amount, which may be negative")
	ttl := cmd.Flags().Duration("ttl", 0, counterTTLUsage)
	return by, func() []client.AddOption { return given(cmd, map[string]client.AddOption{"ttl": client.TTL(*ttl)}) }
}
