package main

import (
	"io"
	"slices"

	"github.com/spf13/cobra"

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
