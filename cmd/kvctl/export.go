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
		return a.conn.withTenant(cmd, reads|long, func(ctx context.Context, t client.Tenant) error {
			return export(a.out, a.conn.tenant, t.Scan(ctx, client.Prefix(*prefix)))
		})
	}
	return cmd
}

func export(out *output, tenant string, items iter.Seq2[client.Item, error]) error {
	out.printed = true // not even an error goes among the records
	buffered, pace := bufio.NewWriterSize(out.stdout, scanPartBytes), everySecond()
	var keys, bytes uint64
	var failure error
	for item, err := range items {
		if err == nil {
			err = bulk.Write(buffered, bulk.Record{Key: item.Key, Value: item.Value, ExpireTime: item.ExpireTime})
		}
		if failure = err; failure != nil {
			break
		}
		keys, bytes = keys+1, bytes+uint64(len(item.Key)+len(item.Value))
		if !out.stdoutIsTerminal {
			pace.Do(func() { out.progressf("exported %s so far", keysAndBytes(keys, bytes)) })
		}
	}
	if err := cmp.Or(failure, buffered.Flush()); err != nil {
		return fmt.Errorf("the export is incomplete: %w", err)
	}
	out.notef("exported %s from tenant %s", keysAndBytes(keys, bytes), tenant)
	return nil
}
