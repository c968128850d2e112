package main

import (
	"io"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type nodeJSON struct {
	ID             uint64           `json:"id"`
	Address        string           `json:"address"`
	Zone           string           `json:"zone"`
	State          string           `json:"state"`
	Leaders        uint32           `json:"leaders"`
	Replicas       uint32           `json:"replicas"`
	OpsPerS        float64          `json:"ops_per_s"`
	Bytes          uint64           `json:"bytes"`
	DiskTotalBytes uint64           `json:"disk_total_bytes"`
	DiskFreeBytes  uint64           `json:"disk_free_bytes"`
	DiskFull       bool             `json:"disk_full"`
	Version        string           `json:"version"`
	OldestProtocol uint32           `json:"oldest_protocol"`
	NewestProtocol uint32           `json:"newest_protocol"`
	TLSMode        string           `json:"tls_mode"`
	OpenCallers    []openCallerJSON `json:"open_callers"`
}

func jsonNode(n *pb.NodeStatus) nodeJSON {
	return nodeJSON{
		ID: n.Id, Address: n.Address, Zone: n.Zone, State: n.State, Leaders: n.Leaders, Replicas: n.Replicas,
		OpsPerS: n.OpsPerS, Bytes: n.Bytes, DiskTotalBytes: n.DiskTotalBytes, DiskFreeBytes: n.DiskFreeBytes, DiskFull: n.DiskFull,
		Version: n.Version, OldestProtocol: n.OldestProtocol, NewestProtocol: n.NewestProtocol,
		TLSMode: n.GetSecurity().GetTlsMode(), OpenCallers: each(n.GetSecurity().GetOpenCallers(), jsonOpenCaller),
	}
}

func nodeTable(w io.Writer, s *pb.StatusResponse) {
	row(w, "NODE", "ADDRESS", "ZONE", "STATE", "LEADERS", "REPLICAS", "OPS/S", "DATA", "DISK FREE", "VERSION")
	for _, n := range s.Nodes {
		state := n.State
		if n.Id == s.Controller {
			state += ", controller"
		}
		free := humanize.IBytes(n.DiskFreeBytes)
		if n.DiskFull {
			free += ", full"
		}
		row(w, id(n.Id), n.Address, orDash(n.Zone), state, count(n.Leaders), count(n.Replicas),
			perSecond(n.OpsPerS), humanize.IBytes(n.Bytes), free, orDash(n.Version))
	}
}

func nodeListCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the nodes", Args: arguments(0, 0),
		Example: "  kvctl node list",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return call(a.conn, cmd, reads, pb.AdminClient.Status, &pb.StatusRequest{}, func(s *pb.StatusResponse) error {
				return a.out.print(each(s.Nodes, jsonNode), func(w io.Writer) { nodeTable(w, s) })
			})
		},
	}
}

func nodeDrainCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "drain ID", Short: "Move all replicas off a node", Args: arguments(1, 1),
		Long:    "Move all replicas off a node, and wait until it is empty. The drain goes on if\nthis command is interrupted.",
		Example: "  kvctl node drain 4\n  kvctl node drain 4 --cancel",
	}
	cancel := cmd.Flags().Bool("cancel", false, "let a draining or drained node take replicas again")
	cmd.RunE = withID("node", func(cmd *cobra.Command, node uint64) error {
		return longChange(a, cmd, pb.AdminClient.DrainNode, &pb.DrainNodeRequest{Node: node, Cancel: *cancel})
	})
	return cmd
}

func nodeRemoveCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "remove ID", Short: "Replace a node's replicas and take it out for good", Args: arguments(1, 1),
		Long:    "Replace a node's replicas and take it out for good. This is refused, with the\nreason, if a partition's majority needs the node.",
		Example: "  kvctl node remove 4",
		RunE: withID("node", func(cmd *cobra.Command, node uint64) error {
			return longChange(a, cmd, pb.AdminClient.RemoveNode, &pb.RemoveNodeRequest{Node: node})
		}),
	}
}
