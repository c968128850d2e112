package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/heatsink-kv/heatsink/client"
)

type deletedJSON struct {
	keyJSON
	Deleted bool `json:"deleted"`
}

func delCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "del KEY | --prefix PREFIX", Short: "Delete a key, or all keys with a prefix", Args: arguments(0, 1),
		Long:    "Delete a key, or all keys with a prefix. Those go one by one, not atomically.",
		Example: "  kvctl del greeting\n  kvctl del lock/report --if-version 12\n  kvctl del --prefix session/",
	}
	prefix := cmd.Flags().String("prefix", "", "delete every key that begins with this `text`")
	options, requestID := delFlags(cmd), requestIDFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("prefix", "if-version")
	cmd.MarkFlagsMutuallyExclusive("prefix", "request-id")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch byPrefix := cmd.Flags().Changed("prefix"); {
		case byPrefix == (len(args) == 1):
			return usagef("give either a KEY or --prefix")
		case byPrefix && *prefix == "":
			return usagef("--prefix is empty, which would delete every key of tenant %s", a.conn.tenant)
		case byPrefix:
			return a.conn.withTenant(cmd, changes|long, func(ctx context.Context, t client.Tenant) error { return deletePrefix(ctx, a.out, t, *prefix) })
		}
		return a.conn.withTenant(cmd, changes, func(ctx context.Context, t client.Tenant) error {
			deleted, err := t.Delete(ctx, args[0], append(options(), client.RequestID(*requestID))...)
			if err != nil {
				return err
			}
			return printFound(a, args[0], deleted, deletedJSON{jsonKey(args[0]), deleted}, "deleted")
		})
	}
	return cmd
}

func delFlags(cmd *cobra.Command) func() []client.DeleteOption {
	version := cmd.Flags().Uint64("if-version", 0, "delete only if the key is at this `version`")
	return func() []client.DeleteOption {
		return given(cmd, map[string]client.DeleteOption{"if-version": client.IfVersion(client.Version(*version))})
	}
}

func deletePrefix(ctx context.Context, out *output, t client.Tenant, prefix string) error {
	const deletesAtOnce = 256
	deletes, ctx := errgroup.WithContext(ctx)
	deletes.SetLimit(deletesAtOnce)
	var deleted atomic.Int64
	var scanErr error
	progress := everySecond()
	for item, err := range t.Scan(ctx, client.Prefix(prefix), client.KeysOnly()) {
		if scanErr = cmp.Or(err, ctx.Err()); scanErr != nil {
			break
		}
		deletes.Go(func() error {
			existed, err := t.Delete(ctx, item.Key)
			if existed {
				deleted.Add(1)
			}
			return err
		})
		progress.Do(func() { out.progressf("deleted %s so far", plural(deleted.Load(), "key")) })
	}
	if err := cmp.Or(deletes.Wait(), scanErr); err != nil {
		return fmt.Errorf("stopped after deleting %s: %w", plural(deleted.Load(), "key"), err)
	}
	return out.print(struct {
		Deleted int64 `json:"deleted"`
	}{deleted.Load()}, func(w io.Writer) { row(w, "deleted "+plural(deleted.Load(), "key")) })
}
