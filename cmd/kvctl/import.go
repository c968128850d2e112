package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/cmd/internal/bulk"
	"github.com/heatsink-kv/heatsink/cmd/kvctl/internal/redissource"
)

func importCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "import FILE|URL", Short: "Write the keys of a file, or of a Redis server, to a tenant", Args: arguments(1, 1),
		Long: `Write the keys of a JSON Lines or CSV file to a tenant, over any that exist.
Each record has a key, a value and perhaps an expire_time; CSV needs a header:

  {"key": "user/7", "value": "Ann", "expire_time": "2031-05-17T09:30:00Z"}

  key,value
  user/7,Ann

A file is checked whole before anything is written. With -, standard input is
written as it comes. An import that has stopped is safe to run again.

Given redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE], or rediss:// for TLS, it
copies that database's strings with their expiry, and reports the keys that it
left. $REDISCLI_AUTH can hold the password. Without --tenant, database 0 goes to
the tenant default, and database N to default:N.`,
		Example: "  kvctl import users.csv\n  kvctl import users.jsonl --tenant shop\n  zcat users.jsonl.gz | kvctl import -\n  kvctl import redis://cache.example.com:6379",
	}
	var options bulk.Options
	cmd.Flags().BoolVar(&options.IgnoreOthers, "ignore-others", false, "drop other columns or fields, instead of refusing the file")
	check := cmd.Flags().Bool("check", false, "only read and check the keys, which needs no cluster")
	var sourceTLS sourceTLSFlags
	sourceTLS.declare(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if redissource.IsURL(args[0]) {
			return importFromRedis(a, cmd, args[0], sourceTLS, *check)
		}
		in := &importer{conn: a.conn, out: a.out, name: "standard input", source: a.stdin, options: options}
		if args[0] != "-" {
			file, err := os.Open(args[0])
			if err != nil {
				return asUsage(err)
			}
			defer func() { _ = file.Close() }()
			in.name, in.source = args[0], file
		}
		if *check {
			if err := in.check(cmd.Context()); err != nil {
				return err
			}
			return in.report(in.whole, in.name+" can be imported: ", "")
		}
		return a.conn.withTenant(cmd, changes|long, in.run)
	}
	return cmd
}

// importer is one run of the import command.
type importer struct {
	conn    *connector
	out     *output
	name    string
	source  io.Reader
	options bulk.Options
	// whole counts all records of the file. It is zero if the file could not be checked first.
	whole bulk.Totals
}

func (in *importer) run(ctx context.Context, t client.Tenant) error {
	if err := in.checkIfRereadable(ctx); err != nil {
		return err
	}
	source := interruptible(ctx, in.source)
	defer func() { _ = source.Close() }()
	written, err := in.load(ctx, t, bulk.Read(source, in.options))
	if err != nil {
		return err
	}
	return in.report(written, "imported ", " into tenant "+in.conn.tenant)
}

func (in *importer) load(ctx context.Context, t client.Tenant, records iter.Seq2[bulk.Record, error]) (bulk.Totals, error) {
	pace := everySecond()
	written, err := bulk.Load(ctx, t, records, func(so bulk.Totals) {
		if in.whole.Keys > 0 {
			pace.Do(func() {
				in.out.progressf("imported %s of %s", count(so.Keys), keysAndBytes(in.whole.Keys, in.whole.Bytes))
			})
		} else {
			pace.Do(func() { in.out.progressf("imported %s so far", keysAndBytes(so.Keys, so.Bytes)) })
		}
	})
	if err != nil {
		err = in.failure(ctx, err, fmt.Sprintf("stopped after importing %s, and it is safe to run again", plural(written.Keys, "key")))
	}
	return written, err
}

func (in *importer) checkIfRereadable(ctx context.Context) error {
	file, isFile := in.source.(*os.File)
	if !isFile {
		return nil
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return err
	}
	start, err := file.Seek(0, io.SeekCurrent)
	if err == nil {
		err = in.check(ctx)
	}
	if err == nil {
		_, err = file.Seek(start, io.SeekStart)
	}
	return err
}

func (in *importer) check(ctx context.Context) error {
	source := interruptible(ctx, in.source)
	defer func() { _ = source.Close() }()
	return in.total(ctx, bulk.Read(source, in.options))
}

// total counts records into in.whole.
func (in *importer) total(ctx context.Context, records iter.Seq2[bulk.Record, error]) error {
	pace := everySecond()
	for record, err := range records {
		if err != nil {
			return in.failure(ctx, err, "nothing was written")
		}
		in.whole.Add(record)
		pace.Do(func() { in.out.progressf("checked %s so far", keysAndBytes(in.whole.Keys, in.whole.Bytes)) })
	}
	return nil
}

func (in *importer) failure(ctx context.Context, err error, consequence string) error {
	code := exitCodeOf(err)
	switch {
	case interrupted(ctx):
		err = errors.New("interrupted")
	case ctx.Err() != nil:
		err = fmt.Errorf("not finished within %s (--timeout): %w", in.conn.timeout, err)
	case errors.As(err, new(*os.PathError)):
		code = exitUsage
	case errors.As(err, new(*bulk.LineError)):
		code = exitNo
	}
	return exit(code, fmt.Errorf("%s: %w (%s)", in.name, err, consequence))
}

type totalsJSON struct {
	Keys    uint64 `json:"keys"`
	Bytes   uint64 `json:"bytes"`
	Expired uint64 `json:"expired"`
}

func (in *importer) report(t bulk.Totals, before, after string) error {
	return in.out.print(totalsJSON(t), func(w io.Writer) {
		row(w, before+keysAndBytes(t.Keys, t.Bytes)+after)
		if t.Expired > 0 {
			linef(w, "note: the expire_time of %s has passed already", plural(t.Expired, "key"))
		}
	})
}

// interruptible returns a reader that fails when ctx ends. A plain read from an idle pipe or
// terminal would block for ever.
func interruptible(ctx context.Context, source io.Reader) io.ReadCloser {
	r, w := io.Pipe()
	stop := context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	go func() {
		defer stop()
		_, err := io.Copy(w, source)
		w.CloseWithError(err)
	}()
	return r
}
