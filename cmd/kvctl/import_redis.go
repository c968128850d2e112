package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/cmd/internal/bulk"
	"github.com/heatsink-kv/heatsink/cmd/kvctl/internal/redissource"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/security/certs"
)

// sourceTLSFlags name the files for a rediss:// URL. The global flags are for the cluster alone.
type sourceTLSFlags struct{ ca, cert, key string }

func (f *sourceTLSFlags) declare(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.ca, "redis-ca", "", "`file` with the CA of a rediss:// server (default: the system's)")
	cmd.Flags().StringVar(&f.cert, "redis-cert", "", "`file` with a certificate to show to a rediss:// server")
	cmd.Flags().StringVar(&f.key, "redis-key", "", "`file` with the key of --redis-cert")
	cmd.MarkFlagsRequiredTogether("redis-cert", "redis-key")
}

func (f sourceTLSFlags) load(server redissource.Server) (*tls.Config, error) {
	if !server.TLS && f != (sourceTLSFlags{}) {
		return nil, errors.New("--redis-ca and --redis-cert need a URL that begins with rediss://")
	}
	files, err := certs.OpenClient(certs.Files{CA: f.ca, Cert: f.cert, Key: f.key})
	if err != nil {
		return nil, fmt.Errorf("--redis-ca, --redis-cert or --redis-key: %w", err)
	}
	return files.Config(new(tls.Config)), nil
}

// redisImporter is one run of the import command on a Redis server.
type redisImporter struct {
	importer
	server redissource.Server
	tls    *tls.Config
}

func importFromRedis(a *app, cmd *cobra.Command, url string, files sourceTLSFlags, checkOnly bool) error {
	server, err := redissource.Parse(url, a.getenv("REDISCLI_AUTH"))
	if err != nil {
		return asUsage(err)
	}
	config, err := files.load(server)
	if err != nil {
		return asUsage(err)
	}
	in := &redisImporter{importer{conn: a.conn, out: a.out, name: server.String()}, server, config}
	if checkOnly {
		ctx, cancel := a.conn.callContext(cmd.Context(), long)
		defer cancel()
		return in.check(ctx)
	}
	if !cmd.Flags().Changed("tenant") {
		if server.Database >= keyspace.Databases {
			return usagef("Heatsink's databases end at %d; name a tenant for database %d with --tenant", keyspace.Databases-1, server.Database)
		}
		a.conn.tenant = string(keyspace.DefaultTenant.Database(server.Database))
	}
	return a.conn.withTenant(cmd, changes|long, in.run)
}

func (in *redisImporter) open(ctx context.Context) (*redissource.Source, error) {
	source, err := redissource.Open(ctx, in.server, in.tls, in.conn.timeout)
	if err != nil {
		return nil, in.failure(ctx, err, "nothing was written")
	}
	return source, nil
}

func (in *redisImporter) check(ctx context.Context) error {
	source, err := in.open(ctx)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := in.total(ctx, source.Records()); err != nil {
		return err
	}
	return in.report(source, in.whole, in.name+" can be imported: ", "")
}

func (in *redisImporter) run(ctx context.Context, t client.Tenant) error {
	source, err := in.open(ctx)
	if err != nil {
		return err
	}
	defer source.Close()
	written, err := in.load(ctx, t, source.Records())
	if err != nil {
		return err
	}
	return in.report(source, written, "imported ", " from "+in.name+" into tenant "+in.conn.tenant)
}

type leftJSON struct {
	Reason   redissource.Reason `json:"reason"`
	Keys     uint64             `json:"keys"`
	Examples []keyJSON          `json:"examples"`
}

func jsonLeft(l *redissource.Left) leftJSON {
	return leftJSON{l.Reason, l.Keys, each(l.Examples, jsonKey)}
}

func (in *redisImporter) report(source *redissource.Source, t bulk.Totals, before, after string) error {
	left := source.Left()
	return in.out.print(struct {
		totalsJSON
		Left           []leftJSON `json:"left"`
		OtherDatabases []int      `json:"other_databases"`
		RedisCluster   bool       `json:"redis_cluster"`
	}{totalsJSON(t), each(left, jsonLeft), listJSON(source.OtherDatabases), source.Sharded}, func(w io.Writer) {
		row(w, before+keysAndBytes(t.Keys, t.Bytes)+after)
		if len(source.OtherDatabases) > 0 {
			linef(w, "note: other databases have keys too: %s", strings.Join(each(source.OtherDatabases, strconv.Itoa), ", "))
		}
		if source.Sharded {
			row(w, "note: this is one node of a Redis Cluster, so import each of the other primaries too")
		}
		if len(left) > 0 {
			row(w)
			row(w, "LEFT BEHIND", "KEYS", "SUCH AS")
		}
		for _, l := range left {
			examples := each(l.Examples, func(key string) string { return fmt.Sprintf("%.40q", key) })
			row(w, string(l.Reason), count(l.Keys), strings.Join(examples, " "))
		}
	})
}
