package main

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// defaultReplicas is what a cluster has whose controller does not report the setting replicas.
const defaultReplicas = 3

type statusJSON struct {
	Healthy         bool       `json:"healthy"`
	Locked          bool       `json:"locked"`
	ClusterID       string     `json:"cluster_id"`
	Incarnation     uint64     `json:"incarnation"`
	Controller      uint64     `json:"controller"`
	ActiveVersion   uint32     `json:"active_version"`
	UpgradeWaitsFor string     `json:"upgrade_waits_for"`
	Partitions      uint32     `json:"partitions"`
	Replicas        uint32     `json:"replicas"`
	NodeShortage    string     `json:"node_shortage"`
	UnderReplicated uint32     `json:"under_replicated"`
	Unavailable     uint32     `json:"unavailable"`
	Problems        []string   `json:"problems"`
	Steps           []string   `json:"steps"`
	Nodes           []nodeJSON `json:"nodes"`
}

func statusCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "status", Short: "Show the cluster's health and its nodes", Args: arguments(0, 0),
		Example: "  kvctl status\n  kvctl status --wait --timeout 1m",
	}
	wait := cmd.Flags().Bool("wait", false, "wait until the cluster is healthy; exit with 1 if it is not within --timeout")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var s *pb.StatusResponse
		keep := func(answer *pb.StatusResponse) error { s = answer; return nil }
		ask := func() error { return call(a.conn, cmd, reads, pb.AdminClient.Status, &pb.StatusRequest{}, keep) }
		deadline := time.Now().Add(a.conn.timeout)
		err := ask()
		for *wait && !s.GetHealthy() && time.Now().Before(deadline) && pause(cmd.Context()) {
			err = ask()
		}
		if s == nil {
			return err
		}
		if err := printStatus(a.out, s); err != nil || !*wait || s.Healthy {
			return err
		}
		return exit(exitNo, errors.New("the cluster did not become healthy in time"))
	}
	return cmd
}

func printStatus(out *output, s *pb.StatusResponse) error {
	return out.print(statusJSON{
		Healthy: s.Healthy, Locked: isLocked(s), ClusterID: s.ClusterId, Incarnation: s.Incarnation, Controller: s.Controller, Partitions: s.Partitions,
		ActiveVersion: uint32(version.Stored(s.ActiveVersion)), UpgradeWaitsFor: s.UpgradeWaitsFor,
		Replicas: max(s.Replicas, defaultReplicas), NodeShortage: s.NodeShortage,
		UnderReplicated: s.UnderReplicated, Unavailable: s.Unavailable,
		Problems: listJSON(s.Problems), Steps: listJSON(s.Steps), Nodes: each(s.Nodes, jsonNode),
	}, func(w io.Writer) {
		health := "healthy"
		if !s.Healthy {
			health = "NOT healthy"
		}
		linef(w, "Cluster %s is %s: %s, %s.", s.ClusterId, health, plural(len(s.Nodes), "node"), plural(s.Partitions, "partition"))
		openLines(w, s)
		for _, problem := range s.Problems {
			row(w, "  problem: "+problem)
		}
		if s.NodeShortage != "" {
			row(w, "  note: "+s.NodeShortage)
		}
		for _, step := range s.Steps {
			row(w, "  under way: "+step)
		}
		if s.Incarnation > 0 {
			linef(w, "  the cluster has been recovered, and is in incarnation %d", s.Incarnation)
		}
		if s.UpgradeWaitsFor != "" {
			row(w, fmt.Sprintf("  the active version is %d; to raise it, %s", s.ActiveVersion, s.UpgradeWaitsFor))
		}
		row(w)
		nodeTable(w, s)
	})
}
