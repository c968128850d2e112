package main

import (
	"context"
	"io"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/internal/control/backup/archive"
	"github.com/heatsink-kv/heatsink/internal/operation"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type backupJSON struct {
	File      string    `json:"file"`
	ClusterID string    `json:"cluster_id"`
	Time      time.Time `json:"time"`
	Tenants   uint64    `json:"tenants"`
	Keys      uint64    `json:"keys"`
	Bytes     uint64    `json:"bytes"`
}

func jsonBackup(file string, s archive.Summary) backupJSON {
	return backupJSON{file, s.Header.GetClusterId(), s.Header.GetTime().AsTime(), s.Tenants, s.Keys, s.Bytes}
}

func (b backupJSON) String() string {
	return keysAndBytes(b.Keys, b.Bytes) + " of " + plural(b.Tenants, "tenant") + ", as of " + clock(b.Time)
}

func keysAndBytes(keys, bytes uint64) string {
	return plural(keys, "key") + " (" + humanize.IBytes(bytes) + ")"
}

// checkOnly checks the --only flag. It refuses --tenant and an empty name, since ignoring either
// would apply the command to all tenants.
func checkOnly(cmd *cobra.Command, only string) error {
	if cmd.Flags().Changed("tenant") {
		return usagef("%s does not take --tenant; name one tenant with --only", cmd.Name())
	}
	if err := operation.CheckTenant(only); err != nil && cmd.Flags().Changed("only") {
		return usagef("--only: %v", err)
	}
	return nil
}

func backupCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "backup FILE", Short: "Save all tenants, or one, as of one point in time", Args: arguments(1, 1),
		Long: `Save the keys, layouts, limits and isolation of all tenants, or of one, as of
one point in time. Writes wait while that point is fixed, for under a second.
FILE appears, or is replaced, only once the backup is whole. With -, it goes to
standard output.

"--only NAME" includes the numbered tenants NAME:1 to NAME:15, which hold its Redis
databases. "--only NAME:1" saves just that one.`,
		Example: "  kvctl backup monday.backup\n  kvctl backup shop.backup --only shop\n  kvctl backup - | zstd > monday.backup.zst",
	}
	only := cmd.Flags().String("only", "", "save only this `tenant`, with its numbered tenants")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := checkOnly(cmd, *only); err != nil {
			return err
		}
		if args[0] == "" || args[0] == "-" && (a.out.stdoutIsTerminal || a.out.json()) {
			return usagef("name a FILE, or give - without -o json and send standard output to a file or a pipe")
		}
		return a.conn.withAdmin(cmd, reads|long, func(ctx context.Context, admin pb.AdminClient) error {
			return backup(ctx, a.out, admin, args[0], *only)
		})
	}
	return cmd
}

func backup(ctx context.Context, out *output, admin pb.AdminClient, file, only string) error {
	var saved archive.Summary
	pace := everySecond()
	download := func(w io.Writer) (err error) {
		saved, err = archive.Download(ctx, admin, only, w, func(t archive.Totals) {
			pace.Do(func() { out.progressf("saved %s so far", keysAndBytes(t.Keys, t.Bytes)) })
		})
		return err
	}
	if file == "-" {
		err := download(out.stdout)
		if err == nil {
			out.notef("saved %s", jsonBackup(file, saved))
		}
		return err
	}
	if err := archive.Replace(file, download); err != nil {
		return err
	}
	result := jsonBackup(file, saved)
	return out.print(result, func(w io.Writer) { linef(w, "saved %s, in %s", result, file) })
}
