package main

import (
	"cmp"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"google.golang.org/grpc"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type checkJSON struct {
	Partition uint64 `json:"partition,omitzero"` // none for the check of the whole key space
	Verdict   string `json:"verdict"`
	Detail    string `json:"detail"`
}

var verdicts = map[pb.VerifyResponse_Verdict]string{
	pb.VerifyResponse_VERDICT_OK:         "ok",
	pb.VerifyResponse_VERDICT_FAILED:     "failed",
	pb.VerifyResponse_VERDICT_INCOMPLETE: "incomplete",
}

func verifyCommand(a *app) *cobra.Command {
	var repair bool
	cmd := &cobra.Command{
		Use: "verify", Short: "Check that replicas agree and partitions cover the key space", Args: arguments(0, 0),
		Long: `Check that the replicas of each partition hold the same data, that the
partitions cover the key space, and that no transaction's intent is stuck. It reads
every replica in full, and is safe under load. A node whose disk turns out to be
corrupt is rebuilt from the others. It exits with 1 if something is wrong, and with
3 if something could not be reached. With --repair, it exits with 4 if it is cut
short.

The replica that --repair deletes may be the only one that is right. Run verify
without it first, take a backup, and copy the data directory of the node that it
names while that node is stopped.`,
		Example: "  kvctl verify\n  kvctl verify --repair",
		RunE: func(cmd *cobra.Command, _ []string) error {
			kind := reads | long
			if repair {
				kind = changes | long
			}
			return call(a.conn, cmd, kind, pb.AdminClient.Verify, &pb.VerifyRequest{Repair: repair}, func(stream grpc.ServerStreamingClient[pb.VerifyResponse]) error {
				var checks []*pb.VerifyResponse
				progress := everySecond()
				if err := receive(stream, func(check *pb.VerifyResponse) error {
					checks = append(checks, check)
					progress.Do(func() { a.out.progressf("checked %d of %d partitions", check.Done, check.Total) })
					return nil
				}); err != nil {
					return err
				}
				return printChecks(a.out, checks)
			})
		},
	}
	cmd.Flags().BoolVar(&repair, "repair", false, "delete a replica that differs from a majority, and make it anew from the others; copy its data first, as described above")
	return cmd
}

func printChecks(out *output, checks []*pb.VerifyResponse) error {
	var outcome error
	for _, check := range checks {
		if check.Verdict == pb.VerifyResponse_VERDICT_FAILED {
			outcome = exit(exitNo, errors.New("verification failed"))
		} else if check.Verdict != pb.VerifyResponse_VERDICT_OK && outcome == nil {
			outcome = exit(exitRefused, errors.New("not everything could be compared; `kvctl status` shows what is down"))
		}
	}
	result := struct {
		OK     bool        `json:"ok"`
		Checks []checkJSON `json:"checks"`
	}{outcome == nil, each(checks, func(c *pb.VerifyResponse) checkJSON { return checkJSON{c.Partition, verdicts[c.Verdict], c.Detail} })}
	return cmp.Or(out.print(result, func(w io.Writer) {
		row(w, "PARTITION", "VERDICT", "DETAIL")
		for _, check := range result.Checks {
			name := "all"
			if check.Partition != 0 {
				name = id(check.Partition)
			}
			row(w, name, check.Verdict, check.Detail)
		}
	}), outcome)
}
