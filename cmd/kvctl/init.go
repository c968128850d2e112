package main

import (
	"context"
	"io"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// foundedJSON is empty if the command found a cluster there already.
type foundedJSON struct {
	ClusterID string `json:"cluster_id"`
	Founder   string `json:"founder"`
}

func initCommand(a *app) *cobra.Command {
	var ifNeeded bool
	cmd := &cobra.Command{
		Use: "init", Short: "Found a cluster among nodes that were all started with --join", Args: arguments(0, 0),
		Example: "  kvctl init --endpoints 10.0.0.1:7400",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.conn.withAdmin(cmd, changes, func(ctx context.Context, admin pb.AdminClient) error {
				// withAdmin takes UNAVAILABLE from a node without a cluster for a refusal, but such
				// a node can carry out an init. A real refusal comes with a trailer, and a lost
				// connection does not.
				var trailer metadata.MD
				founded, err := admin.Init(ctx, &pb.InitRequest{}, grpc.Trailer(&trailer))
				if status.Code(err) == codes.Unavailable && len(trailer) == 0 {
					return unknownOutcome(status.Convert(err).Message())
				}
				if status.Code(err) == codes.AlreadyExists && ifNeeded {
					a.out.notef("%s", status.Convert(err).Message())
					return a.out.print(foundedJSON{}, func(io.Writer) {})
				}
				if err != nil {
					return err
				}
				return a.out.print(foundedJSON{founded.ClusterId, founded.Founder}, func(w io.Writer) {
					linef(w, "Founded cluster %s on %s. `kvctl status` shows the others joining.", founded.ClusterId, founded.Founder)
				})
			})
		},
	}
	cmd.Flags().BoolVar(&ifNeeded, "if-needed", false, "exit with 0 if the nodes have a cluster already, as a script that may run twice needs")
	return cmd
}
