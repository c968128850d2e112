package main

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/internal/input"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func limitListCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the limits, with what each admits and refuses", Args: arguments(0, 0),
		Long:    "List the limits of all tenants, or of --tenant if that is given, with what each admits and refuses.",
		Example: "  kvctl limit list",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return call(a.conn, cmd, reads, pb.AdminClient.ListLimits, &pb.ListLimitsRequest{}, func(list *pb.ListLimitsResponse) error {
				limits := slices.DeleteFunc(list.Limits, func(l *pb.Limit) bool { return cmd.Flags().Changed("tenant") && l.Tenant != a.conn.tenant })
				return a.out.print(each(limits, jsonLimit), func(w io.Writer) {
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
		RunE: withID("limit", func(cmd *cobra.Command, id uint64) error {
			return call(a.conn, cmd, changes, pb.AdminClient.RemoveLimit, &pb.RemoveLimitRequest{Id: id}, func(removed *pb.RemoveLimitResponse) error {
				return a.out.print(jsonLimit(removed.Limit), func(w io.Writer) { linef(w, "Limit %d on %s is lifted.", id, limitSubject(removed.Limit)) })
			})
		}),
	}
}

// none is the value that clears a part of a limit.
const none = "none"

// limitPart is a flag for one part of a limit. Its value is nil to keep the part, and
// zero to clear it.
type limitPart[T int64 | float64 | time.Duration] struct {
	parse func(string) (T, error)
	value *T
}

func (p *limitPart[T]) Type() string   { return "part" }
func (p *limitPart[T]) String() string { return "" }

// Set refuses 0, which could be meant as "admit nothing" as well as "no bound".
func (p *limitPart[T]) Set(text string) error {
	if strings.EqualFold(strings.TrimSpace(text), none) {
		p.value = new(T)
		return nil
	}
	value, err := p.parse(text)
	if err == nil && value <= 0 {
		err = errors.New("it must be above 0, or " + none + " to clear it")
	}
	p.value = &value
	return err
}

// limitFlags are the flags of "kvctl limit set".
type limitFlags struct {
	key, prefix, caller string
	ops                 limitPart[float64]
	bytes, storage      limitPart[int64]
	burst, duration     limitPart[time.Duration]
}

func limitSetCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "set [--key K | --prefix P | --caller C] [--ops N] [--bytes N] [--storage N] [--burst D] [--for D]", Args: arguments(0, 0),
		Short: "Limit --tenant, or a key, prefix or caller within it",
		Long: `Limit --tenant, or a key, prefix or caller within it. The limit holds for the whole
cluster, wherever the load falls, and applies within a second. Calls beyond it are
refused, and told when to retry. "kvctl hot" shows the callers' names.

If the same thing has a limit already, the parts that you name change and the others
stay, including when it ends. The value "none" clears a part. A limit ends as a whole,
so to give an end to one that has none, use --for alone or name all of its bounds.`,
		Example: `  kvctl limit set --tenant shop --caller crawler --ops 50 --for 10m
  kvctl limit set --tenant shop --ops 5000 --bytes 20MiB --storage 10GiB
  kvctl limit set --tenant shop --ops none`,
	}
	var parts limitFlags
	parts.ops.parse = input.Float
	parts.bytes.parse, parts.storage.parse = input.Size, input.Size
	parts.burst.parse, parts.duration.parse = input.Duration, input.Duration
	flags := cmd.Flags()
	flags.StringVar(&parts.key, "key", "", "limit only this `key`")
	flags.StringVar(&parts.prefix, "prefix", "", "limit only the keys with this `prefix`, together")
	flags.StringVar(&parts.caller, "caller", "", "limit only the caller with this token `name`, client name or IP address")
	flags.Var(&parts.ops, "ops", "the `number` of operations a second, which may be a fraction")
	flags.Var(&parts.bytes, "bytes", "the `size` of the keys and values read and written in a second, such as 10MiB")
	flags.Var(&parts.storage, "storage", "the `size` that the whole tenant may store, such as 5GiB")
	flags.Var(&parts.burst, "burst", "the `duration` for which an unused rate is saved up (500ms for a new limit)")
	flags.Var(&parts.duration, "for", "the `duration` for which the limit holds (a new one holds until it is removed)")
	cmd.MarkFlagsMutuallyExclusive("key", "prefix", "caller")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		for _, name := range []string{"key", "prefix", "caller"} {
			if flags.Changed(name) && flags.Lookup(name).Value.String() == "" {
				return usagef("--%s is empty; leave it out to limit the whole tenant", name)
			}
		}
		request := parts.request(a.conn.tenant)
		if request.OpsPerS == nil && request.BytesPerS == nil && request.StorageBytes == nil && request.Burst == nil && request.Duration == nil {
			return usagef("say what to limit, with --ops, --bytes or --storage")
		}
		return a.conn.withAdmin(cmd, changes, func(ctx context.Context, admin pb.AdminClient) error { return updateLimit(ctx, a.out, admin, request) })
	}
	return cmd
}

func (f limitFlags) request(tenant string) *pb.UpdateLimitRequest {
	size := func(bytes *int64) *uint64 {
		if bytes == nil {
			return nil
		}
		return new(uint64(*bytes))
	}
	duration := func(d *time.Duration) *durationpb.Duration {
		if d == nil {
			return nil
		}
		return durationpb.New(*d)
	}
	return &pb.UpdateLimitRequest{
		Tenant: tenant, Key: []byte(f.key), Prefix: []byte(f.prefix), Caller: f.caller,
		OpsPerS: f.ops.value, BytesPerS: size(f.bytes.value), StorageBytes: size(f.storage.value),
		Burst: duration(f.burst.value), Duration: duration(f.duration.value),
	}
}

func updateLimit(ctx context.Context, out *output, admin pb.AdminClient, request *pb.UpdateLimitRequest) error {
	updated, err := admin.UpdateLimit(ctx, request)
	if status.Code(err) == codes.Unimplemented {
		return errors.New("this node or the controller runs an older release, which can only replace a whole limit; finish the upgrade, or use that release's kvctl and name every part")
	}
	if err != nil {
		return err
	}
	limit := updated.GetLimit()
	return out.print(jsonLimit(limit), func(w io.Writer) {
		until := "it is removed"
		if limit.ExpireTime != nil {
			until = clock(limit.ExpireTime.AsTime())
		}
		linef(w, "Limit %d holds %s to %s, until %s.", limit.Id, limitSubject(limit), limitBounds(limit), until)
	})
}
