package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"iter"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/cmd/internal/bulk"
)

func exportCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "export", Short: "Print a tenant's keys as JSON Lines, for import", Args: arguments(0, 0),
		Long: `Print a tenant's keys in order as JSON Lines, with their values and expiries.
Bytes that are not UTF-8 go under key_base64 or value_base64, so that import gives
back exactly the same. An export is not one point in time; a backup is.`,
		Example: "  kvctl export > keys.jsonl\n  kvctl export --tenant shop --prefix user/ | kvctl import - --tenant staging",
	}
	prefix := cmd.Flags().String("prefix", "", "only keys that begin with this `text`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return a.withTenant(cmd, reads|long, func(ctx context.Context, t client.Tenant) error {
			return a.export(t.Scan(ctx, client.Prefix(*prefix)))
		})
	}
	return cmd
}

func (a *app) export(items iter.Seq2[client.Item, error]) error {
	a.printed = true // not even an error goes among the records
	out, pace := bufio.NewWriterSize(a.stdout, scanPartBytes), everySecond()
	var keys, bytes uint64
	var failure error
	for item, err := range items {
		if err == nil {
			err = bulk.Write(out, bulk.Record{Key: item.Key, Value: item.Value, ExpireTime: item.ExpireTime})
		}
		if failure = err; failure != nil {
			break
		}
		keys, bytes = keys+1, bytes+uint64(len(item.Key)+len(item.Value))
		if !a.stdoutIsTerminal && pace.Allow() {
			a.progressf("exported %s so far", keysAndBytes(keys, bytes))
		}
	}
	if err := cmp.Or(failure, out.Flush()); err != nil {
		return fmt.Errorf("the export is incomplete: %w", err)
	}
	a.notef("exported %s from tenant %s", keysAndBytes(keys, bytes), a.tenant)
	return nil
}
