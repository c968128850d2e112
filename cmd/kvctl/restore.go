package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/backup/archive"
	"github.com/heatsink-kv/heatsink/internal/operation"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type restoreFlags struct {
	only, as, setup string
	replace, check  bool
}

func restoreCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "restore FILE [LATER_FILE...]", Short: "Load a backup, or one tenant of it, into a cluster of any size", Args: arguments(1, math.MaxInt),
		Long: `Load a backup, or one tenant of it, into a cluster of any size. Name a full backup,
and then any incremental ones in order: the keys come back as of the last file.

Nothing is written if a file is damaged, missing or out of order (exit code 1), or
if one of the tenants has keys already (3). Keep applications off those tenants
until it has finished. If it is interrupted (4), run it again with --replace.
Keys get new versions.

"--only NAME" includes the numbered tenants NAME:1 to NAME:15. With --replace, if
the file has NAME itself, it also empties those of them that the file lacks.
"--only NAME:1" restores just that one. --as restores them under another name.

A restore of everything into a new, empty cluster also brings back the settings and
the tokens. Those that the cluster has of its own stay. "--setup always" does so
for any restore, "never" for none, and "only" restores nothing else.`,
		Example: `  kvctl restore monday.backup
  kvctl restore monday.backup tuesday.backup --only shop --as shop-tuesday
  kvctl restore monday.backup --check`,
	}
	var f restoreFlags
	cmd.Flags().StringVar(&f.only, "only", "", "restore only this `tenant`, with its numbered tenants")
	cmd.Flags().StringVar(&f.as, "as", "", "with --only, give the tenant this `name` instead")
	cmd.Flags().BoolVar(&f.replace, "replace", false, "first delete all keys of each tenant that is restored")
	cmd.Flags().StringVar(&f.setup, "setup", "auto", "`when` to restore settings and tokens: auto, always, never or only")
	cmd.Flags().BoolVar(&f.check, "check", false, "only check the files and list their tenants, which needs no cluster")
	cmd.MarkFlagsMutuallyExclusive("check", "replace")
	cmd.MarkFlagsMutuallyExclusive("check", "setup")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := f.validate(cmd); err != nil {
			return err
		}
		files, closeAll, err := openBackups(cmd.Context(), a.out, args, "cannot be restored")
		if err != nil {
			return err
		}
		defer closeAll()
		checked, err := archive.Check(files, archive.Selection{Only: f.only, As: f.as, None: f.setup == "only"}, checkProgress(a.out))
		last := args[len(args)-1]
		if err != nil {
			return unusableBackup(cmd.Context(), last+" cannot be restored", err)
		}
		if only := checked.Header.GetOnly(); f.only == "" && only != "" && only != files[0].Header.GetOnly() {
			a.out.notef("%s was taken with --only %s, so the other tenants of the earlier files are left out", last, only)
		}
		if f.check {
			return printChecked(a.out, checked, last)
		}
		return a.conn.withAdmin(cmd, reads|long, func(ctx context.Context, admin pb.AdminClient) error {
			return restore(ctx, a, admin, checked, jsonBackup(last, checked.Summary), f)
		})
	}
	return cmd
}

func (f restoreFlags) validate(cmd *cobra.Command) error {
	if err := checkOnly(cmd, f.only); err != nil {
		return err
	}
	switch renames, err := cmd.Flags().Changed("as"), operation.CheckTenant(f.as); {
	case renames && f.only == "":
		return usagef("--as needs --only, which names the tenant in the backup")
	case renames && err != nil:
		return usagef("--as: %v", err)
	case !slices.Contains([]string{"auto", "always", "never", "only"}, f.setup):
		return usagef("--setup is %q; it must be auto, always, never or only", f.setup)
	case f.setup == "only" && (f.only != "" || f.replace):
		return usagef("--setup only restores no tenant, so it takes neither --only nor --replace")
	}
	return nil
}

func (f restoreFlags) options(checked *archive.Checked) archive.RestoreOptions {
	options := archive.RestoreOptions{Replace: f.replace}
	if f.setup == "always" || f.setup == "only" {
		options.Setup = pb.RestoreBegin_SETUP_ALWAYS
	} else if f.setup == "auto" && checked.OfEverything() {
		options.Setup = pb.RestoreBegin_SETUP_IF_EMPTY
	}
	return options
}

// openBackups reads each file whole. Its error for a faulty one has the file's name, and then the verdict.
func openBackups(ctx context.Context, out *output, paths []string, verdict string) (files []*archive.File, closeAll func(), err error) {
	// Closing the files also ends any reading when the command is interrupted.
	open, closeAll := context.WithCancel(ctx)
	for _, path := range paths {
		file, err := openRegular(path)
		if err != nil {
			closeAll()
			return nil, nil, asUsage(err)
		}
		context.AfterFunc(open, func() { _ = file.Close() })
		whole, err := archive.Open(path, file, checkProgress(out))
		if err != nil {
			closeAll()
			return nil, nil, unusableBackup(ctx, path+" "+verdict, err)
		}
		files = append(files, whole)
	}
	return files, closeAll, nil
}

func openRegular(path string) (*os.File, error) {
	if info, err := os.Stat(path); path == "-" || err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file; a backup is read twice, to check all of it first", path)
	}
	return os.Open(path)
}

func checkProgress(out *output) func(archive.Totals) {
	pace := everySecond()
	return func(t archive.Totals) {
		pace.Do(func() { out.progressf("checked %s so far", keysAndBytes(t.Keys, t.Bytes)) })
	}
}

// unusableBackup gives an error from checking backups its exit code.
func unusableBackup(ctx context.Context, verdict string, err error) error {
	switch {
	case interrupted(ctx):
		return errors.New("interrupted; nothing was written")
	case errors.Is(err, archive.ErrUnusable):
		return exit(exitNo, fmt.Errorf("%s: %w", verdict, err))
	case errors.Is(err, archive.ErrBadName):
		return usagef("--as: %v", err)
	}
	return err
}

type tenantSizeJSON struct {
	Tenant string `json:"tenant"`
	Keys   uint64 `json:"keys"`
	Bytes  uint64 `json:"bytes"`
}

func printChecked(out *output, checked *archive.Checked, file string) error {
	result := struct {
		backupJSON
		Settings    int              `json:"settings"`
		Tokens      int              `json:"tokens"`
		TenantSizes []tenantSizeJSON `json:"tenant_sizes"`
	}{
		jsonBackup(file, checked.Summary), len(checked.Header.GetSettings()), len(checked.Header.GetTokens().GetRecords()),
		each(checked.Sizes, func(t archive.TenantSize) tenantSizeJSON { return tenantSizeJSON{t.Name, t.Keys, t.Bytes} }),
	}
	return out.print(result, func(w io.Writer) {
		linef(w, "%s is whole: %s", file, result.backupJSON)
		linef(w, "It is of cluster %s, and has %s and %s.", result.ClusterID, plural(result.Settings, "setting"), plural(result.Tokens, "token"))
		if len(result.TenantSizes) > 0 {
			row(w, "TENANT", "KEYS", "DATA")
		}
		for _, t := range result.TenantSizes {
			row(w, t.Tenant, count(t.Keys), humanize.IBytes(t.Bytes))
		}
	})
}

type restoredJSON struct {
	backupJSON
	// The names of the settings and the tokens that were restored.
	Settings []string `json:"restored_settings"`
	Tokens   []string `json:"restored_tokens"`
	Notes    []string `json:"notes"`
}

func restore(ctx context.Context, a *app, admin pb.AdminClient, checked *archive.Checked, backup backupJSON, f restoreFlags) error {
	notes, pace, options := []string{}, everySecond(), f.options(checked)
	var written uint64
	var setup *pb.RestoredSetup
	err := checked.Restore(ctx, admin, options, func(response *pb.RestoreResponse) {
		if notes, written = append(notes, response.GetNotes()...), response.GetKeys(); response.GetSetup() != nil {
			setup = response.GetSetup()
		}
		pace.Do(func() { a.out.progressf("restored %s of %s", count(written), keysAndBytes(backup.Keys, backup.Bytes)) })
	})
	var partly *archive.PartlyRestored
	switch {
	case errors.As(err, &partly):
		for _, line := range setupLines(checked.Header, setup) { // running it again would not tell of them
			a.out.notef("%s", line)
		}
		return exit(exitUnknown, fmt.Errorf("the restore stopped after about %s of %s: %w; to begin it anew, run it again with --replace",
			count(written), plural(backup.Keys, "key"), a.conn.adminError(partly.Cause, reads)))
	case status.Code(err) == codes.AlreadyExists:
		return fmt.Errorf("%s, so nothing was written; restore it beside them with --only and --as, or save those tenants with `kvctl backup` and then use --replace, which deletes their keys",
			status.Convert(err).Message())
	case err != nil:
		return err
	}
	if setup == nil && (f.as == "" || f.setup == "always") {
		notes = append(notes, setupLeftOut(checked.Header)...)
	} else if setup != nil && checked.Header.GetTokens() == nil {
		notes = append(notes, "the backup has no tokens, since it is of one tenant or was made by an older release")
	}
	result := restoredJSON{backup, listJSON(setup.GetSettings()), listJSON(setup.GetTokens()), notes}
	return a.out.print(result, func(w io.Writer) {
		linef(w, "restored %s", backup)
		for _, line := range setupLines(checked.Header, setup) {
			row(w, line)
		}
		for _, note := range notes {
			linef(w, "note: %s", note)
		}
	})
}

func setupLines(header *pb.BackupHeader, setup *pb.RestoredSetup) (lines []string) {
	if names := setup.GetSettings(); len(names) > 0 {
		lines = append(lines, "restored the settings "+strings.Join(each(names, func(name string) string { return name + "=" + header.GetSettings()[name] }), ", "))
	}
	if names := setup.GetTokens(); len(names) > 0 {
		lines = append(lines, "restored the tokens "+strings.Join(names, ", ")+"; revoke any that were revoked or rotated after the backup")
	}
	return lines
}

// setupLeftOut says what the backup has beyond its tenants, whether it was not asked for or the node is too old to restore it.
func setupLeftOut(header *pb.BackupHeader) (notes []string) {
	for _, name := range slices.Sorted(maps.Keys(header.GetSettings())) {
		notes = append(notes, fmt.Sprintf("settings are not restored; the backup has `kvctl config set %s %s`", name, header.GetSettings()[name]))
	}
	if tokens := len(header.GetTokens().GetRecords()); tokens > 0 {
		notes = append(notes, fmt.Sprintf("tokens are not restored; the backup has %d", tokens))
	}
	return notes
}
