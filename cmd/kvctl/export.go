package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/cmd/internal/bulk"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func exportCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "export", Short: "Print a tenant's keys as JSON Lines, for import", Args: arguments(0, 0),
		Long: `Print a tenant's keys in order as JSON Lines, with their values and expiries.
Bytes that are not UTF-8 go under key_base64 or value_base64, so that import gives
back exactly the same. An export is not one point in time; a backup is.

The numbered tenants NAME:1 to NAME:15 are left out, and a note names those in use.
Export each with --tenant NAME:1 and so on.`,
		Example: "  kvctl export > keys.jsonl\n  kvctl export --tenant shop --prefix user/ | kvctl import - --tenant staging",
	}
	prefix := cmd.Flags().String("prefix", "", "only keys that begin with this `text`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		err := a.conn.withTenant(cmd, reads|long, func(ctx context.Context, t client.Tenant) error {
			return export(a.out, a.conn.tenant, t.Scan(ctx, client.Prefix(*prefix)))
		})
		if err == nil {
			noteNumbered(a, cmd)
		}
		return err
	}
	return cmd
}

// noteNumbered says which numbered tenants an export has left out. It asks for a listing, since scanning
// them would add all 15 to the cluster's usage records. A tenant's own token gets no listing.
func noteNumbered(a *app, cmd *cobra.Command) {
	numbered := keyspace.Tenant(a.conn.tenant).Numbered()
	if len(numbered) == 0 {
		return
	}
	var listed *pb.ListTenantsResponse
	err := a.conn.withAdmin(cmd, reads, func(ctx context.Context, admin pb.AdminClient) (err error) {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		// A page begins after the name that is its token.
		listed, err = admin.ListTenants(ctx, &pb.ListTenantsRequest{PageToken: a.conn.tenant + ":", Limit: keyspace.Databases})
		return err
	})
	if err != nil || listed.GetIncomplete() {
		a.out.notef("any keys in the numbered tenants %s to %s are left out", numbered[0], numbered[len(numbered)-1])
		return
	}
	var names []string
	for _, tenant := range listed.GetTenants() {
		if slices.Contains(numbered, keyspace.Tenant(tenant.GetName())) {
			names = append(names, tenant.GetName())
		}
	}
	if len(names) > 0 {
		a.out.notef("numbered tenants are left out: %s; export each with --tenant", strings.Join(names, ", "))
	}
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
