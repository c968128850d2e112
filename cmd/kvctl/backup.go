package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"google.golang.org/grpc/metadata"

	"github.com/heatsink-kv/heatsink/internal/control/backup/archive"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/rpc"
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
		Use: "backup FILE [--since EARLIER_FILE]", Short: "Save all tenants, or one, as of one point in time", Args: arguments(1, 1),
		Long: `Save the keys, layouts, limits and isolation of all tenants, or of one, as of
one point in time. A backup of all tenants also has the cluster's settings and the
hashes of its tokens. Writes wait while that point is fixed, for under a second.
If a node is lost meanwhile, the backup starts again, through another node if need be.

FILE is compressed, and only you can read it. It appears, or is replaced, only once
the backup is whole. With -, it goes to standard output.

With --since, FILE holds only what differs from an earlier backup, which may itself
be incremental. Keep all those files, since a restore needs each of them.

"--only NAME" includes the numbered tenants NAME:1 to NAME:15, which hold its Redis
databases. "--only NAME:1" saves just that one.`,
		Example: "  kvctl backup monday.backup\n  kvctl backup tuesday.backup --since monday.backup\n  kvctl backup shop.backup --only shop",
	}
	only := cmd.Flags().String("only", "", "save only this `tenant`, with its numbered tenants")
	since := cmd.Flags().String("since", "", "save only what differs from the backup in this `file`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := checkOnly(cmd, *only); err != nil {
			return err
		}
		if args[0] == "" || args[0] == "-" && (a.out.stdoutIsTerminal || a.out.json()) {
			return usagef("name a FILE, or give - without -o json and send standard output to a file or a pipe")
		}
		download := archive.Download{Only: *only}
		if cmd.Flags().Changed("since") {
			if err := checkSince(args[0], *since); err != nil {
				return err
			}
			files, closeAll, err := openBackups(cmd.Context(), a.out, []string{*since}, "cannot be the base of a backup")
			if err != nil {
				return err
			}
			defer closeAll()
			if download.Since = files[0]; args[0] != "-" && mayBuildOn(download.Since, args[0]) {
				return usagef("%s is an earlier backup in the chain of %s, which may not restore without it; name another FILE, or take a full backup", args[0], *since)
			}
		}
		return withAnyMember(a.conn, cmd, func(ctx context.Context, admin pb.AdminClient) error {
			download.Admin = admin
			return backup(ctx, a.out, download, args[0])
		})
	}
	return cmd
}

func checkSince(file, since string) error {
	if since == "" {
		return usagef("--since is empty; leave it out to take a full backup")
	}
	old, oldErr := os.Stat(file)
	base, baseErr := os.Stat(since)
	if errors.Join(oldErr, baseErr) == nil && os.SameFile(old, base) {
		return usagef("%s would replace the backup that it builds on; name another FILE", file)
	}
	return nil
}

func mayBuildOn(since *archive.File, path string) bool {
	file, err := openRegular(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	return err == nil && since.MayBuildOn(file, info.Size())
}

// withAnyMember is withAdmin for a long call that is repeated if its node is lost. The connection can then
// move to any member, whether or not --endpoints names it, and the calls reach no other cluster.
func withAnyMember(conn *connector, cmd *cobra.Command, calls func(context.Context, pb.AdminClient) error) error {
	ctx, cancel := conn.callContext(cmd.Context(), reads)
	defer cancel()
	first, err := conn.connect(ctx)
	if err != nil {
		return err
	}
	cluster, err := pb.NewRoutingClient(first).Map(ctx, new(pb.MapRequest))
	if _ = first.Close(); err != nil {
		return conn.adminError(err, reads)
	}
	wider := *conn
	for _, node := range cluster.GetNodes() {
		if !slices.Contains(wider.endpoints, node.GetAddress()) {
			wider.endpoints = append(slices.Clip(wider.endpoints), node.GetAddress())
		}
	}
	return wider.withAdmin(cmd, reads|long, func(ctx context.Context, admin pb.AdminClient) error {
		return calls(metadata.AppendToOutgoingContext(ctx, rpc.ClusterHeader, cluster.GetClusterId()), admin)
	})
}

type savedJSON struct {
	backupJSON
	Incremental bool   `json:"incremental"`
	StoredKeys  uint64 `json:"stored_keys"`
	FileBytes   uint64 `json:"file_bytes"`
}

func (s savedJSON) size() string {
	if s.Incremental {
		return fmt.Sprintf("%s, holding %s of those keys", humanize.IBytes(s.FileBytes), count(s.StoredKeys))
	}
	return humanize.IBytes(s.FileBytes)
}

func backup(ctx context.Context, out *output, download archive.Download, file string) error {
	pace := everySecond()
	download.Progress = func(t archive.Totals) {
		pace.Do(func() { out.progressf("saved %s so far", keysAndBytes(t.Keys, t.Bytes)) })
	}
	download.Restarting = func(err error) { out.notef("starting again, after: %v", err) }
	var result savedJSON
	save := func(w io.Writer) error {
		saved, err := download.To(ctx, w)
		result = savedJSON{jsonBackup(file, saved.Summary), download.Since != nil, saved.Stored.Keys, saved.FileBytes}
		return err
	}
	if file == "-" {
		err := save(out.stdout)
		if err == nil {
			out.notef("saved %s (%s)", result, result.size())
		}
		return err
	}
	if err := archive.Replace(file, save); err != nil {
		return err
	}
	return out.print(result, func(w io.Writer) { linef(w, "saved %s, in %s (%s)", result, file, result.size()) })
}
