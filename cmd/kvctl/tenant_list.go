package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const tenantsPerPage = 10000

type tenantJSON struct {
	Tenant     string  `json:"tenant"`
	Keys       uint64  `json:"keys"`
	Bytes      uint64  `json:"bytes"`
	Partitions uint32  `json:"partitions"`
	ReadsPerS  float64 `json:"reads_per_s"`
	WritesPerS float64 `json:"writes_per_s"`
	Layout     string  `json:"layout"`
	Lanes      uint32  `json:"lanes"`
	shardByJSON
	Isolated  bool     `json:"isolated"`
	Pinned    bool     `json:"pinned"`
	Nodes     []uint64 `json:"nodes"`
	Protected bool     `json:"protected"`
}

func jsonTenant(t *pb.TenantStatus) tenantJSON {
	described := tenantJSON{
		Tenant: t.Name, Keys: t.Keys, Bytes: t.Bytes, Partitions: t.Partitions, ReadsPerS: t.ReadsPerS, WritesPerS: t.WritesPerS,
		Layout: "range", Lanes: t.Lanes, shardByJSON: jsonShardBy(t.ShardBy),
		Isolated: t.Isolated, Pinned: t.Pin != pb.TenantPin_TENANT_PIN_UNSPECIFIED, Nodes: listJSON(t.Nodes), Protected: t.Protected,
	}
	if t.Lanes > 0 {
		described.Layout = "hash"
	}
	return described
}

func (t tenantJSON) placement() string {
	text := "shared"
	if t.Isolated {
		text = "isolated"
	}
	if len(t.Nodes) > 0 {
		text += " on " + strings.Join(each(t.Nodes, id), ",")
	}
	if t.Pinned {
		text += " (pinned)"
	}
	return text
}

// tenantPage is one page of the response that lists tenants, or of the one that lists their usage.
type tenantPage interface {
	GetNextPageToken() string
	GetIncomplete() bool
}

// printTenants fetches all pages, of the one tenant that args names or else of all, and prints their rows.
func printTenants[Row any](a *app, cmd *cobra.Command, args []string, table func(io.Writer, []Row),
	fetch func(ctx context.Context, admin pb.AdminClient, only, token string) (tenantPage, []Row, error),
) error {
	return a.conn.withAdmin(cmd, reads, func(ctx context.Context, admin pb.AdminClient) error {
		only, token, all, incomplete := strings.Join(args, ""), "", []Row{}, false
		for more := true; more; more = token != "" {
			page, rows, err := fetch(ctx, admin, only, token)
			if err != nil {
				return err
			}
			token, all, incomplete = page.GetNextPageToken(), append(all, rows...), incomplete || page.GetIncomplete()
		}
		if incomplete {
			a.out.notef("some partition has not been counted yet, so keys and sizes may be too low")
		}
		if only != "" && len(all) == 0 {
			return exit(exitRefused, fmt.Errorf("there is no tenant %s; `kvctl tenant list` shows those there are", only))
		}
		return a.out.print(all, func(w io.Writer) { table(w, all) })
	})
}

func tenantListCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "list [NAME]", Short: "List the tenants with their size, load and placement", Args: arguments(0, 1),
		Long: `List the tenants with their size, load and placement. Sizes are keys and values in
one replica, as last counted. Only the busiest tenants show a load.`,
		Example: "  kvctl tenant list\n  kvctl tenant list acme -o json",
		RunE: func(cmd *cobra.Command, args []string) error {
			return printTenants(a, cmd, args, tenantTable, func(ctx context.Context, admin pb.AdminClient, only, token string) (tenantPage, []tenantJSON, error) {
				page, err := admin.ListTenants(ctx, &pb.ListTenantsRequest{Tenant: only, Limit: tenantsPerPage, PageToken: token})
				return page, each(page.GetTenants(), jsonTenant), err
			})
		},
	}
}

func tenantTable(w io.Writer, tenants []tenantJSON) {
	if len(tenants) == 0 {
		row(w, "No tenants yet. One exists once it is written to: kvctl put --tenant acme greeting hello")
		return
	}
	row(w, "TENANT", "KEYS", "DATA", "PARTITIONS", "READS/S", "WRITES/S", "LAYOUT", "PLACEMENT", "PROTECTED")
	for _, t := range tenants {
		protected := "no"
		if t.Protected {
			protected = "yes"
		}
		row(w, t.Tenant, count(t.Keys), humanize.IBytes(t.Bytes), count(t.Partitions), perSecond(t.ReadsPerS), perSecond(t.WritesPerS), t.Layout, t.placement(), protected)
	}
}

type tenantUsageJSON struct {
	Tenant      string    `json:"tenant"`
	Reads       uint64    `json:"reads"`
	Writes      uint64    `json:"writes"`
	ReadBytes   uint64    `json:"read_bytes"`
	WriteBytes  uint64    `json:"write_bytes"`
	Refused     uint64    `json:"refused"`
	Keys        uint64    `json:"keys"`
	StoredBytes uint64    `json:"stored_bytes"`
	ByteHours   float64   `json:"byte_hours"`
	Since       time.Time `json:"since"`
	Time        time.Time `json:"time"`
}

func tenantUsageCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "usage [NAME]", Short: "Show what each tenant has used, in running totals", Args: arguments(0, 1),
		Long: `Show each tenant's operations, bytes, refusals and storage, in running totals. To
bill a period, subtract one reading of -o json from the next.

Operations are counted, not sampled, and show within about a second. Totals
survive restarts. A node that crashes loses about its last half second, or up to
six seconds if the controller is lost too. Storage is charged once a minute, by the
keys and values in one replica as last counted.`,
		Example: "  kvctl tenant usage\n  kvctl tenant usage acme -o json",
		RunE: func(cmd *cobra.Command, args []string) error {
			return printTenants(a, cmd, args, tenantUsageTable, func(ctx context.Context, admin pb.AdminClient, only, token string) (tenantPage, []tenantUsageJSON, error) {
				page, err := admin.TenantUsage(ctx, &pb.TenantUsageRequest{Tenant: only, Limit: tenantsPerPage, PageToken: token})
				return page, each(page.GetTenants(), func(u *pb.TenantUsage) tenantUsageJSON {
					return tenantUsageJSON{
						Tenant: u.Tenant, Reads: u.Reads, Writes: u.Writes, ReadBytes: u.ReadBytes, WriteBytes: u.WriteBytes, Refused: u.Refused,
						Keys: u.Keys, StoredBytes: u.StoredBytes, ByteHours: u.ByteHours, Since: u.Since.AsTime(), Time: page.Time.AsTime(),
					}
				}), err
			})
		},
	}
}

func tenantUsageTable(w io.Writer, totals []tenantUsageJSON) {
	if len(totals) == 0 {
		row(w, "No tenant has used anything yet.")
		return
	}
	row(w, "TENANT", "READS", "WRITES", "READ", "WRITTEN", "REFUSED", "KEYS", "STORED", "GIB-HOURS", "SINCE")
	for _, u := range totals {
		row(w, u.Tenant, count(u.Reads), count(u.Writes), humanize.IBytes(u.ReadBytes), humanize.IBytes(u.WriteBytes), count(u.Refused),
			count(u.Keys), humanize.IBytes(u.StoredBytes), fmt.Sprintf("%.3f", u.ByteHours/humanize.GiByte), clock(u.Since))
	}
}
