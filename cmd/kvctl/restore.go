package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/backup/archive"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func restoreCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "restore FILE", Short: "Load a backup, or one tenant of it, into a cluster of any size", Args: arguments(1, 1),
		Long: `Load a backup, or one tenant of it, into a cluster of any size. Nothing is written
if the file is damaged or cut off (exit code 1), or if one of its tenants has keys
already (3). Keep applications off those tenants until it has finished. If it is
interrupted (4), run it again with --replace.

"--only NAME" includes the numbered tenants NAME:1 to NAME:15. With --replace, if
the file has NAME itself, it also empties those of them that the file lacks.
"--only NAME:1" restores just that one.

Keys get new versions. Tokens and the cluster's settings are not restored.`,
		Example: "  kvctl restore monday.backup\n  kvctl restore monday.backup --only shop\n  kvctl restore monday.backup --check",
	}
	only := cmd.Flags().String("only", "", "restore only this `tenant`, with its numbered tenants")
	replace := cmd.Flags().Bool("replace", false, "first delete all keys of each tenant that is restored")
	check := cmd.Flags().Bool("check", false, "only check that the file is whole, which needs no cluster")
	cmd.MarkFlagsMutuallyExclusive("check", "replace")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := checkOnly(cmd, *only); err != nil {
			return err
		}
		file, err := openBackup(args[0])
		if err != nil {
			return asUsage(err)
		}
		defer func() { _ = file.Close() }()
		checked, err := checkBackup(cmd.Context(), a.out, file, *only)
		if err != nil {
			return err
		}
		result := jsonBackup(args[0], checked.Summary)
		if *check {
			return a.out.print(result, func(w io.Writer) { linef(w, "%s is whole: %s", result.File, result) })
		}
		return a.conn.withAdmin(cmd, reads|long, func(ctx context.Context, admin pb.AdminClient) error {
			return restore(ctx, a.conn, a.out, admin, checked, result, *replace)
		})
	}
	return cmd
}

func openBackup(path string) (*os.File, error) {
	if info, err := os.Stat(path); path == "-" || err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file; a backup is read twice, to check all of it first", path)
	}
	return os.Open(path)
}

func checkBackup(ctx context.Context, out *output, file *os.File, only string) (*archive.Checked, error) {
	defer context.AfterFunc(ctx, func() { _ = file.Close() })() // ends the reading
	pace := everySecond()
	checked, err := archive.Check(file, only, func(t archive.Totals) {
		pace.Do(func() { out.progressf("checked %s so far", keysAndBytes(t.Keys, t.Bytes)) })
	})
	switch {
	case interrupted(ctx):
		return nil, errors.New("interrupted; nothing was written")
	case errors.Is(err, archive.ErrUnusable):
		return nil, exit(exitNo, fmt.Errorf("%s cannot be restored: %w", file.Name(), err))
	}
	return checked, err
}

func restore(ctx context.Context, conn *connector, out *output, admin pb.AdminClient, checked *archive.Checked, result backupJSON, replace bool) error {
	notes, pace := []string{}, everySecond()
	var written uint64
	err := checked.Restore(ctx, admin, replace, func(response *pb.RestoreResponse) {
		notes, written = append(notes, response.GetNotes()...), response.GetKeys()
		pace.Do(func() { out.progressf("restored %s of %s", count(written), keysAndBytes(result.Keys, result.Bytes)) })
	})
	var partly *archive.PartlyRestored
	switch {
	case errors.As(err, &partly):
		return exit(exitUnknown, fmt.Errorf("the restore stopped after about %s of %s: %w; to begin it anew, run it again with --replace",
			count(written), plural(result.Keys, "key"), conn.adminError(partly.Cause, reads)))
	case status.Code(err) == codes.AlreadyExists:
		return fmt.Errorf("%s, so nothing was written; restore another with --only, or save those tenants with `kvctl backup` and then use --replace, which deletes their keys",
			status.Convert(err).Message())
	case err != nil:
		return err
	}
	settings := checked.Header.GetSettings()
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		notes = append(notes, fmt.Sprintf("settings are not restored; the old cluster had `kvctl config set %s %s`", name, settings[name]))
	}
	return out.print(struct {
		backupJSON
		Notes []string `json:"notes"`
	}{result, notes}, func(w io.Writer) {
		linef(w, "restored %s", result)
		for _, note := range notes {
			linef(w, "note: %s", note)
		}
	})
}
