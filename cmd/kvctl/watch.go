package main

import (
	"bytes"
	"context"
	"iter"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/plain"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func watchCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "watch [KEY]", Short: "Show keys, and then their changes", Args: arguments(0, 1),
		Long: `Show a key, a prefix or a range, and then each key's latest state as it changes,
until Ctrl-C or --timeout. A state that is soon replaced may be left out. The
watch resumes by itself if a node fails.

Each line is "put KEY VALUE", "delete KEY" or "reset", which means that all
earlier lines no longer hold. -o json prints one object a line, with versions
and expiries. The last cursor goes to standard error at the end.`,
		Example: "  kvctl watch flags/checkout\n  kvctl watch --prefix user/ --changes-only\n  kvctl watch --prefix user/ --synced -o json",
	}
	flags := cmd.Flags()
	prefix := flags.String("prefix", "", "the keys that begin with this `text`; '' means all")
	start := flags.String("start", "", "this `key` and those after it")
	end := flags.String("end", "", "the keys before this `key`")
	cursor := flags.String("cursor", "", "show only what has changed since this `cursor` of an earlier watch")
	keysOnly := flags.Bool("keys-only", false, "leave out the values")
	changesOnly := flags.Bool("changes-only", false, "skip the keys that are there already")
	synced := flags.Bool("synced", false, `also print "synced CURSOR" each time that the watch is up to date`)
	cmd.MarkFlagsMutuallyExclusive("prefix", "start")
	cmd.MarkFlagsMutuallyExclusive("prefix", "end")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch many := flags.Changed("prefix") || flags.Changed("start") || flags.Changed("end"); {
		case many == (len(args) == 1):
			return usagef("give either a KEY, or --prefix, or --start and --end")
		case *end != "" && *start >= *end:
			return usagef("--start must be before --end")
		}
		options := []client.WatchOption{client.Prefix(*prefix), client.Start(*start), client.End(*end), client.ResumeFrom(client.Cursor(*cursor))}
		if *keysOnly {
			options = append(options, client.KeysOnly())
		}
		if *changesOnly {
			options = append(options, client.ChangesOnly())
		}
		printer := watchPrinter{out: a.out, keysOnly: *keysOnly, showSynced: *synced}
		return a.conn.withTenant(cmd, reads|long, func(ctx context.Context, t client.Tenant) error {
			if len(args) == 1 {
				return printer.follow(ctx, t.WatchKey(ctx, args[0], options...))
			}
			return printer.follow(ctx, t.Watch(ctx, options...))
		})
	}
	return cmd
}

// These are the lines of a watch in JSON.
type (
	putEventJSON struct {
		Type string `json:"type"`
		itemJSON
		Deleted bool `json:"deleted"`
	}
	deleteEventJSON struct {
		Type string `json:"type"`
		keyJSON
		Deleted bool `json:"deleted"`
	}
	watchMarkJSON struct {
		Type   string        `json:"type"`
		Cursor client.Cursor `json:"cursor,omitempty"`
	}
)

type watchPrinter struct {
	out                  *output
	keysOnly, showSynced bool
}

// follow prints a watch until it ends. That is no failure if its time was up, unless it was out of date then.
func (p watchPrinter) follow(ctx context.Context, watch iter.Seq2[client.Changes, error]) error {
	var stale error
	begun := false
	for changes, err := range watch {
		switch {
		case err != nil:
			if changes.Cursor != "" && begun {
				p.out.notef("to go on from here, add --cursor %s", changes.Cursor)
			}
			if interrupted(ctx) {
				return nil
			} else if ctx.Err() != nil && (begun || stale != nil) {
				return stale
			}
			return err
		case changes.Stale != nil:
			stale = changes.Stale
			p.out.notef("the watch is out of date, and is trying again: %v", stale)
			continue
		case changes.Synced && stale != nil:
			stale = nil
			p.out.notef("the watch is up to date again")
		}
		if begun = true; changes.Reset || len(changes.Events) > 0 || changes.Synced && p.showSynced {
			if err := p.print(changes); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p watchPrinter) print(changes client.Changes) (err error) {
	var lines bytes.Buffer
	add := func(value any, cells ...string) {
		if !p.out.json() {
			row(&lines, cells...)
		} else if err == nil {
			var line []byte
			line, err = plain.JSON(value, "")
			lines.Write(line)
		}
	}
	if changes.Reset {
		add(watchMarkJSON{Type: "reset"}, "reset")
	}
	for _, e := range changes.Events {
		if e.Deleted {
			add(deleteEventJSON{"delete", jsonKey(e.Key), true}, "delete", e.Key)
			continue
		}
		item := jsonItem(e.Item)
		if p.keysOnly {
			item.valueJSON = valueJSON{}
		}
		add(putEventJSON{Type: "put", itemJSON: item}, "put", e.Key, string(e.Value))
	}
	if changes.Synced && p.showSynced {
		add(watchMarkJSON{"synced", changes.Cursor}, "synced", string(changes.Cursor))
	}
	if err != nil {
		return err
	}
	return p.out.write(lines.Bytes())
}

type watchersJSON struct {
	Count      uint64  `json:"count"`
	LagSeconds float64 `json:"lag_s"`
	Resets     uint64  `json:"resets"`
}

func jsonWatchers(w *pb.WatcherStatus) *watchersJSON {
	if w == nil {
		return nil
	}
	return &watchersJSON{w.Count, w.Lag.AsDuration().Seconds(), w.Resets}
}
