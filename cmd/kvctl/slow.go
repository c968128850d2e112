package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type (
	slowJSON struct {
		Calls        []slowCallJSON `json:"calls"`
		ThresholdMs  float64        `json:"threshold_ms"`
		MissingNodes []uint64       `json:"missing_nodes"`
	}
	slowCallJSON struct {
		Time        time.Time `json:"time"`
		DurationMs  float64   `json:"duration_ms"`
		Node        uint64    `json:"node"`
		ForwardedTo uint64    `json:"forwarded_to,omitempty"`
		Kind        string    `json:"kind"`
		Code        string    `json:"code"`
		Tenant      string    `json:"tenant"`
		keyJSON
		KeyTruncated bool               `json:"key_truncated,omitempty"`
		Caller       string             `json:"caller"`
		StagesMs     map[string]float64 `json:"stages_ms"`
	}
)

func inMs(d *durationpb.Duration) float64 { return float64(d.AsDuration().Microseconds()) / 1000 }

func jsonSlowCall(c *pb.SlowCall) slowCallJSON {
	stages := map[string]float64{}
	for _, stage := range c.Stages {
		stages[stage.Name] = inMs(stage.Duration)
	}
	return slowCallJSON{c.Time.AsTime(), inMs(c.Duration), c.Node, c.ForwardedTo, c.Kind, c.Code, c.Tenant, jsonKey(string(c.Key)), c.KeyTruncated, c.Caller, stages}
}

func slowCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "slow", Short: "Show the slowest recent calls, and where their time went", Args: arguments(0, 0),
		Long: "Show the slowest recent calls of all nodes, and where their time went. Each node keeps its\n" +
			"20 slowest of every minute for an hour, and of every hour for a day, until it restarts.\n" +
			"A call is timed from when a node reads it, so its caller may have waited longer.",
		Example: "  kvctl slow\n  kvctl slow --since 12h --limit 100",
	}
	since := cmd.Flags().Duration("since", 15*time.Minute, "how far back to look, up to 24h")
	limit := cmd.Flags().Uint32("limit", 20, "the `number` of calls to show, up to 1000")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return call(a.conn, cmd, reads, pb.AdminClient.Slow, &pb.SlowRequest{Window: durationpb.New(*since), Limit: *limit}, func(r *pb.SlowResponse) error {
			for _, node := range r.MissingNodes {
				a.out.notef("node %d did not answer, so its calls are left out", node)
			}
			return a.out.print(slowJSON{each(r.Calls, jsonSlowCall), inMs(r.Threshold), listJSON(r.MissingNodes)}, func(w io.Writer) { slowTable(w, r, *since) })
		})
	}
	return cmd
}

func slowTable(w io.Writer, r *pb.SlowResponse, since time.Duration) {
	if len(r.Calls) == 0 {
		linef(w, "No call has taken %s or more in the last %s.", r.Threshold.AsDuration(), since)
		return
	}
	row(w, "TIME", "TOOK", "NODE", "CALL", "RESULT", "TENANT", "KEY", "CALLER", "WHERE THE TIME WENT")
	for _, c := range r.Calls {
		node, key := id(c.Node), string(c.Key)
		if c.ForwardedTo != 0 {
			node += ">" + id(c.ForwardedTo)
		}
		if c.KeyTruncated {
			key += "..."
		}
		var stages []string
		for _, stage := range c.Stages {
			if spent := stage.Duration.AsDuration().Round(time.Millisecond); spent > 0 {
				stages = append(stages, fmt.Sprint(stage.Name, " ", spent))
			}
		}
		took := c.Duration.AsDuration().Round(time.Millisecond)
		row(w, clock(c.Time.AsTime()), took.String(), node, c.Kind, c.Code, c.Tenant, orDash(key), orDash(c.Caller), strings.Join(stages, ", "))
	}
}
