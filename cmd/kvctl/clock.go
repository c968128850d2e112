package main

import (
	"io"
	"time"

	"github.com/spf13/cobra"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type clockResetJSON struct {
	Time        time.Time `json:"time"`
	StepSeconds float64   `json:"step_s"`
}

func clockCommand(a *app) *cobra.Command {
	return group("clock", "Correct the cluster's time", &cobra.Command{
		Use: "reset", Short: "Set the cluster's time to that of the nodes' wall clocks", Args: arguments(0, 0),
		Long: `Set the cluster's time, by which keys expire, to that of the nodes' wall clocks.

The cluster never follows a jump of those clocks by itself. Run this when "kvctl status" says
that they differ, and you have checked that the wall clocks are right. Setting the time
forward expires all keys that are due by then.`,
		Example: "  kvctl clock reset",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return call(a.conn, cmd, changes, pb.AdminClient.ResetClock, &pb.ResetClockRequest{}, func(reset *pb.ResetClockResponse) error {
				now, step := reset.Time.AsTime(), reset.Step.AsDuration()
				return a.out.print(clockResetJSON{now, step.Seconds()}, func(w io.Writer) {
					linef(w, "The cluster's time is now %s, a change of %s.", now.Format(time.RFC3339), step.Round(time.Millisecond))
				})
			})
		},
	})
}
