package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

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
