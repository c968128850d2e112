package main

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/client"
)

func appendCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "append PREFIX [VALUE]", Short: "Write a value under a new key that sorts by time", Args: arguments(1, 2),
		Long: `Write a value under PREFIX plus a UUIDv7, and print that key. With a reverse scan,
that is a feed. Without VALUE, it is read from standard input, byte for byte.

Keys are not committed in their order, so follow a feed with watch. A scan that
goes on from the last key that it saw misses entries.`,
		Example: "  kvctl append feed/7/ hello\n  kvctl scan --prefix feed/7/ --reverse --limit 20\n  kvctl watch --prefix feed/7/",
	}
	ttl := cmd.Flags().Duration("ttl", 0, "expire the key after this long")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		options := given(cmd, map[string]client.AppendOption{"ttl": client.TTL(*ttl)})
		value, err := a.valueOf(cmd.Context(), args[1:])
		if err != nil {
			return err
		}
		return a.conn.withTenant(cmd, changes, func(ctx context.Context, t client.Tenant) error {
			key, err := t.Append(ctx, args[0], value, options...)
			if err != nil {
				if key != "" && exitCodeOf(err) == exitUnknown {
					a.out.notef("if the value was written, its key is %q", key)
				}
				return err
			}
			return a.out.print(jsonKey(key), func(w io.Writer) { row(w, key) })
		})
	}
	return cmd
}
