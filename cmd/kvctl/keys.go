package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/input"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/plain"
)

type itemJSON struct {
	keyJSON
	valueJSON
	Version    client.Version `json:"version"`
	ExpireTime time.Time      `json:"expire_time,omitzero"`
	AgeMs      float64        `json:"age_ms,omitzero"`
}

func jsonItem(item client.Item) itemJSON {
	return itemJSON{jsonKey(item.Key), jsonValue(item.Value), item.Version, item.ExpireTime.UTC(), item.Age.Seconds() * 1000}
}

// printFound prints the result of a command on a key. If the key does not exist, the command
// fails, and only JSON still gets the result.
func printFound(a *app, key string, found bool, result any, text string) error {
	var err error
	if found || a.out.json() {
		err = a.out.print(result, func(w io.Writer) { row(w, text) })
	}
	if err == nil && !found {
		return exit(exitNo, fmt.Errorf("key %q not found in tenant %s", key, a.conn.tenant))
	}
	return err
}

type foundJSON struct {
	keyJSON
	Found bool `json:"found"`
}

type foundItemJSON struct {
	itemJSON
	Found bool `json:"found"`
}

type versionJSON struct {
	keyJSON
	Version client.Version `json:"version"`
}

func requestIDFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("request-id", "", "for ten minutes, a repeat with this `id` gets the first result and changes nothing")
}

func getCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "get KEY", Short: "Print a key's value", Args: arguments(1, 1),
		Long: `Print a key's value: byte for byte into a pipe or file, and with control bytes
escaped in a terminal. -o json adds its version and expiry.`,
		Example: "  kvctl get greeting\n  kvctl get --tenant shop product/7 --max-staleness 2s -o json",
	}
	staleness := cmd.Flags().Duration("max-staleness", 0, "accept a cached value up to this old; 0s insists on the latest")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		options := given(cmd, map[string]client.GetOption{"max-staleness": client.MaxStaleness(*staleness)})
		return a.conn.withTenant(cmd, reads, func(ctx context.Context, t client.Tenant) error {
			item, err := t.Get(ctx, args[0], options...)
			switch {
			case errors.Is(err, client.ErrNotFound):
				return printFound(a, args[0], false, foundJSON{keyJSON: jsonKey(args[0])}, "")
			case err != nil:
				return err
			}
			return printItem(a.out, item)
		})
	}
	return cmd
}

func printItem(out *output, item client.Item) error {
	if out.json() {
		return out.print(foundItemJSON{jsonItem(item), true}, nil)
	}
	if item.Age > 0 {
		out.notef("from a cache; at most %s old", item.Age.Round(time.Millisecond))
	}
	if !out.stdoutIsTerminal {
		return out.write(item.Value)
	}
	text := plain.TextExcept(string(item.Value), "\n\t")
	return out.write([]byte(strings.TrimSuffix(text, "\n") + "\n"))
}

func putCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "put KEY [VALUE]", Short: "Write a key", Args: arguments(1, 2),
		Long: `Write a key. Without VALUE, it is read from standard input, byte for byte. A put
clears any expiry, unless it has one of --ttl, --expire-at and --keep-ttl.`,
		Example: `  kvctl put greeting hello
  kvctl put session/42 --ttl 30m < session.json
  kvctl put cart/7 lamp,rug --if-version 12 --keep-ttl
  kvctl put offer/lamp 20% --expire-at 2030-01-01T00:00:00Z
  kvctl put lock/report mine --if-version 0
  kvctl put -- balance -5`,
	}
	readFlags, requestID := putFlags(cmd), requestIDFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		options, err := readFlags()
		if err != nil {
			return err
		}
		value, err := a.valueOf(cmd.Context(), args[1:])
		if err != nil {
			return err
		}
		return a.conn.withTenant(cmd, changes, func(ctx context.Context, t client.Tenant) error {
			written, err := t.Put(ctx, args[0], value, append(options, client.RequestID(*requestID))...)
			if err != nil {
				return err
			}
			return a.out.print(versionJSON{jsonKey(args[0]), written}, func(w io.Writer) { linef(w, "written at version %d", written) })
		})
	}
	return cmd
}

// putFlags declares the flags that a put also has in a transaction. Its result reads them once they are parsed.
func putFlags(cmd *cobra.Command) func() ([]client.PutOption, error) {
	flags := cmd.Flags()
	ttl := flags.Duration("ttl", 0, "expire the key after this long")
	expireAt := flags.String("expire-at", "", "expire the key at this `time`, such as 2030-01-01T00:00:00Z; one in the past leaves it absent")
	keep := flags.Bool("keep-ttl", false, "leave the key's expiry as it is")
	version := flags.Uint64("if-version", 0, "write only if the key is at this `version`; 0 means absent")
	return func() ([]client.PutOption, error) {
		expiries := given(cmd, map[string]client.PutOption{"ttl": client.TTL(*ttl)})
		if *keep {
			expiries = append(expiries, client.KeepTTL())
		}
		if flags.Changed("expire-at") {
			moment, err := input.Time(*expireAt)
			if err != nil {
				return nil, usagef("--expire-at: %w", err)
			}
			expiries = append(expiries, client.ExpireAt(moment))
		}
		if len(expiries) > 1 {
			return nil, usagef("give only one of --ttl, --expire-at and --keep-ttl")
		}
		return append(given(cmd, map[string]client.PutOption{"if-version": client.IfVersion(client.Version(*version))}), expiries...), nil
	}
}

// valueOf returns the one argument or, if there is none, all of standard input.
func (a *app) valueOf(ctx context.Context, args []string) ([]byte, error) {
	if len(args) == 1 {
		return []byte(args[0]), nil
	}
	if a.stdinIsTerminal {
		a.out.notef("Type the value, then Ctrl-D.")
	}
	stdin := interruptible(ctx, io.LimitReader(a.stdin, operation.MaxValueBytes+1))
	defer func() { _ = stdin.Close() }()
	value, err := io.ReadAll(stdin)
	switch {
	case ctx.Err() != nil:
		return nil, errors.New("interrupted; nothing was written")
	case err != nil:
		return nil, usagef("read the value: %w", err)
	case len(value) > operation.MaxValueBytes:
		return nil, usagef("value is over the limit of %d bytes (1 MiB)", operation.MaxValueBytes)
	}
	return value, nil
}

func expireCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "expire KEY [DURATION]", Short: "Set a key's expiry or, without DURATION, clear it", Args: arguments(1, 2),
		Example: "  kvctl expire session/42 30m\n  kvctl expire session/42",
	}
	requestID := requestIDFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		key, once := args[0], client.RequestID(*requestID)
		outcome := "never expires"
		change := func(ctx context.Context, t client.Tenant) (bool, error) { return t.Persist(ctx, key, once) }
		if len(args) == 2 {
			ttl, err := parseTTL(args[1])
			if err != nil {
				return err
			}
			outcome = "expires in " + ttl.String()
			change = func(ctx context.Context, t client.Tenant) (bool, error) { return t.Expire(ctx, key, ttl, once) }
		}
		return a.conn.withTenant(cmd, changes, func(ctx context.Context, t client.Tenant) error {
			found, err := change(ctx, t)
			if err != nil {
				return err
			}
			return printFound(a, key, found, foundJSON{jsonKey(key), found}, outcome)
		})
	}
	return cmd
}

func parseTTL(text string) (time.Duration, error) {
	ttl, err := input.Duration(text)
	if err != nil {
		return 0, usagef("%q is not a duration, such as 90s, 30m or 48h", text)
	}
	return ttl, nil
}
