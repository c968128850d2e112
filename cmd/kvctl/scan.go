package main

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"iter"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/plain"
)

func scanCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "scan", Short: "List keys and values in order", Args: arguments(0, 0),
		Long: `List keys and values in order, one a line, with control bytes escaped. -o json
gives the exact bytes, versions and expiries. A scan is not a snapshot.`,
		Example: "  kvctl scan --prefix user/\n  kvctl scan --start a --end m --keys-only\n  kvctl scan --prefix feed/7/ --reverse --limit 20",
	}
	flags := cmd.Flags()
	prefix := flags.String("prefix", "", "only keys that begin with this `text`")
	start := flags.String("start", "", "only this `key` and those after it")
	end := flags.String("end", "", "only keys before this `key`")
	reverse := flags.Bool("reverse", false, "from the last key to the first")
	limit := flags.Int("limit", 0, "at most this many keys (default all)")
	keysOnly := flags.Bool("keys-only", false, "leave out the values")
	cmd.MarkFlagsMutuallyExclusive("prefix", "start")
	cmd.MarkFlagsMutuallyExclusive("prefix", "end")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case *limit < 0:
			return usagef("--limit is %d; it must not be negative", *limit)
		case *end != "" && *start > *end:
			return usagef("--start is after --end; the lower key is --start, also with --reverse")
		}
		options := []client.ScanOption{client.Start(*start), client.End(*end)}
		if *prefix != "" {
			options = []client.ScanOption{client.Prefix(*prefix)}
		}
		if *reverse {
			options = append(options, client.Reverse())
		}
		if *keysOnly {
			options = append(options, client.KeysOnly())
		}
		if *limit > 0 {
			options = append(options, client.Limit(*limit))
		}
		return a.conn.withTenant(cmd, reads|long, func(ctx context.Context, t client.Tenant) error {
			if a.out.json() {
				return printScanJSON(a.out, t.Scan(ctx, options...), *keysOnly)
			}
			return printScan(a.out, t.Scan(ctx, options...))
		})
	}
	return cmd
}

// A scan may be larger than memory, so it is printed in parts of this size.
const scanPartBytes = 256 << 10

func printScan(out *output, items iter.Seq2[client.Item, error]) error {
	var part bytes.Buffer
	flush := func() error { return out.printText(func(w io.Writer) { _, _ = part.WriteTo(w) }) }
	for item, err := range items {
		if err != nil {
			return cmp.Or(flush(), err)
		}
		// With --keys-only the value is empty, and row leaves it out.
		if row(&part, item.Key, string(item.Value)); part.Len() >= scanPartBytes {
			if err := flush(); err != nil {
				return err
			}
		}
	}
	return flush()
}

// printScanJSON leaves the array open if the scan fails part way, so that no
// script takes a part for the whole.
func printScanJSON(out *output, items iter.Seq2[client.Item, error], keysOnly bool) error {
	part, before, closing := []byte("["), "\n  ", "]\n"
	for item, err := range items {
		if err != nil {
			return err
		}
		value := jsonItem(item)
		if keysOnly {
			value.valueJSON = valueJSON{}
		}
		encoded, err := plain.JSON(value, "")
		if err != nil {
			return err
		}
		part = append(append(part, before...), bytes.TrimSpace(encoded)...)
		before, closing = ",\n  ", "\n]\n"
		if len(part) >= scanPartBytes {
			if err := out.write(part); err != nil {
				return err
			}
			part = part[:0]
		}
	}
	return out.write(append(part, closing...))
}
