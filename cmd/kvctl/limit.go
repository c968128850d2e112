package main

import (
	"context"
	"io"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func limitCommand(a *app) *cobra.Command {
	return group("limit", "Hold a tenant, key, prefix or caller to a rate or a size", limitSetCommand(a), limitListCommand(a), limitRemoveCommand(a))
}

// limitFlags are those of limit set.
type limitFlags struct {
	key, prefix, caller string
	ops                 float64
	bytes, storage      string
	burst, duration     time.Duration
}

func limitSetCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "set [--key K | --prefix P | --caller C] [--ops N] [--bytes N] [--storage N] [--for D]", Args: arguments(0, 0),
		Short: "Limit --tenant, or a key, prefix or caller within it",
		Long: `Limit --tenant, or a key, prefix or caller within it. The limit holds for the whole
cluster, wherever the load falls, and applies within a second. It replaces any
earlier one on the same thing. Calls beyond it are refused, and told when to retry.
"kvctl hot" shows the callers' names.`,
		Example: "  kvctl limit set --tenant shop --caller crawler --ops 50 --for 10m\n  kvctl limit set --tenant shop --ops 5000 --bytes 20MiB --storage 10GiB",
	}
	var given limitFlags
	flags := cmd.Flags()
	flags.StringVar(&given.key, "key", "", "limit only this `key`")
	flags.StringVar(&given.prefix, "prefix", "", "limit only the keys with this `prefix`, together")
	flags.StringVar(&given.caller, "caller", "", "limit only the caller with this token `name`, client name or IP address")
	flags.Float64Var(&given.ops, "ops", 0, "the `number` of operations a second")
	flags.StringVar(&given.bytes, "bytes", "", "the `size` of the keys and values read and written in a second, such as 10MiB")
	flags.StringVar(&given.storage, "storage", "", "the `size` that the whole tenant may store, such as 5GiB")
	flags.DurationVar(&given.burst, "burst", 500*time.Millisecond, "for how long an unused rate is saved up")
	flags.DurationVar(&given.duration, "for", 0, "how long the limit holds (default: until it is removed)")
	cmd.MarkFlagsMutuallyExclusive("key", "prefix", "caller")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		request, err := given.request(a.tenant, flags)
		if err != nil {
			return err
		}
		return a.withAdmin(cmd, changes, func(ctx context.Context, admin pb.AdminClient) error {
			set, err := admin.SetLimit(ctx, request)
			if err != nil {
				return err
			}
			return a.print(jsonLimit(set.Limit), func(w io.Writer) {
				until := "it is removed"
				if set.Limit.ExpireTime != nil {
					until = clock(set.Limit.ExpireTime.AsTime())
				}
				linef(w, "Limit %d holds %s to %s, until %s.", set.Limit.Id, limitSubject(set.Limit), limitBounds(set.Limit), until)
			})
		})
	}
	return cmd
}

func (f limitFlags) request(tenant string, flags *pflag.FlagSet) (request *pb.SetLimitRequest, err error) {
	for _, name := range []string{"key", "prefix", "caller"} {
		if flags.Changed(name) && flags.Lookup(name).Value.String() == "" {
			return nil, usagef("--%s is empty; leave it out to limit the whole tenant", name)
		}
	}
	switch {
	case !flags.Changed("ops") && !flags.Changed("bytes") && !flags.Changed("storage"):
		return nil, usagef("say what to limit, with --ops, --bytes or --storage")
	case flags.Changed("ops") && !(f.ops > 0):
		return nil, usagef("--ops is %v; it must be above 0 (a fraction such as 0.1 will do)", f.ops)
	case flags.Changed("for") && f.duration <= 0:
		return nil, usagef("--for is %s; it must be above zero", f.duration)
	}
	limit := &pb.Limit{Tenant: tenant, Key: []byte(f.key), Prefix: []byte(f.prefix), Caller: f.caller, OpsPerS: f.ops}
	if limit.BytesPerS, err = limitSize(flags, "bytes", f.bytes); err != nil {
		return nil, err
	}
	if limit.StorageBytes, err = limitSize(flags, "storage", f.storage); err != nil {
		return nil, err
	}
	request = &pb.SetLimitRequest{Limit: limit}
	if flags.Changed("burst") {
		limit.Burst = durationpb.New(f.burst)
	}
	if f.duration > 0 {
		request.Duration = durationpb.New(f.duration)
	}
	return request, nil
}

func limitSize(flags *pflag.FlagSet, name, text string) (uint64, error) {
	if !flags.Changed(name) {
		return 0, nil
	}
	size, err := humanize.ParseBytes(text)
	if err != nil || size == 0 {
		return 0, usagef("--%s is %q; it must be a size above 0, such as 4096, 64KiB or 5GB", name, text)
	}
	return size, nil
}

func limitListCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the limits, with what each admits and refuses", Args: arguments(0, 0),
		Long:    "List the limits of all tenants, or of --tenant if that is given, with what each admits and refuses.",
		Example: "  kvctl limit list",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withAdmin(cmd, reads, func(ctx context.Context, admin pb.AdminClient) error {
				list, err := admin.ListLimits(ctx, &pb.ListLimitsRequest{})
				if err != nil {
					return err
				}
				var limits []*pb.Limit
				for _, limit := range list.Limits {
					if !cmd.Flags().Changed("tenant") || limit.Tenant == a.tenant {
						limits = append(limits, limit)
					}
				}
				return a.print(each(limits, jsonLimit), func(w io.Writer) {
					if len(limits) == 0 {
						row(w, "There are no limits.")
					}
					printLimits(w, limits)
				})
			})
		},
	}
}

func limitRemoveCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "remove ID", Short: "Lift a limit", Args: arguments(1, 1),
		Example: "  kvctl limit remove 3",
		RunE: func(cmd *cobra.Command, args []string) error {
			id, err := parseID("limit", args[0])
			if err != nil {
				return err
			}
			return a.withAdmin(cmd, changes, func(ctx context.Context, admin pb.AdminClient) error {
				removed, err := admin.RemoveLimit(ctx, &pb.RemoveLimitRequest{Id: id})
				if err != nil {
					return err
				}
				return a.print(jsonLimit(removed.Limit), func(w io.Writer) { linef(w, "Limit %d on %s is lifted.", id, limitSubject(removed.Limit)) })
			})
		},
	}
}
