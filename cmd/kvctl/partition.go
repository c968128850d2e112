package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type boundJSON struct {
	Tenant string `json:"tenant"`
	Lane   uint32 `json:"lane"`
	keyJSON
}

func jsonBound(b *pb.Bound) boundJSON {
	return boundJSON{b.GetTenant(), b.GetLane(), jsonKey(string(b.GetKey()))}
}

type partitionJSON struct {
	ID         uint64      `json:"id"`
	Start      boundJSON   `json:"start"`
	End        boundJSON   `json:"end"`
	Epoch      uint64      `json:"epoch"`
	Leader     uint64      `json:"leader"`
	Replicas   []uint64    `json:"replicas"`
	Learners   []uint64    `json:"learners"`
	Tenants    []string    `json:"tenants"`
	ReadsPerS  float64     `json:"reads_per_s"`
	WritesPerS float64     `json:"writes_per_s"`
	Bytes      uint64      `json:"bytes"`
	Keys       uint64      `json:"keys"`
	Spans      []*spanJSON `json:"spans"`
	Salts      []*saltJSON `json:"salts"`
}

func jsonPartition(p *pb.PartitionStatus) partitionJSON {
	return partitionJSON{
		ID: p.Id, Start: jsonBound(p.Start), End: jsonBound(p.End), Epoch: p.Epoch, Leader: p.Leader,
		Replicas: listJSON(p.Replicas), Learners: listJSON(p.Learners), Tenants: listJSON(p.Tenants),
		ReadsPerS: p.ReadsPerS, WritesPerS: p.WritesPerS, Bytes: p.Bytes, Keys: p.Keys,
		Spans: each(p.Spans, jsonSpan), Salts: each(p.Salts, jsonSalt),
	}
}

func partitionTable(w io.Writer, partitions ...*pb.PartitionStatus) {
	row(w, "PARTITION", "START", "END", "LEADER", "REPLICAS", "READS/S", "WRITES/S", "SIZE", "TENANTS")
	for _, p := range partitions {
		row(w, id(p.Id), p.Start.GetText(), p.End.GetText(), id(p.Leader), replicaList(p),
			perSecond(p.ReadsPerS), perSecond(p.WritesPerS), humanize.IBytes(p.Bytes), orDash(fewOf(p.Tenants)))
	}
}

func replicaList(p *pb.PartitionStatus) string {
	learners := each(p.Learners, func(node uint64) string { return "+" + id(node) })
	return strings.Join(append(each(p.Replicas, id), learners...), ",")
}

func fewOf(names []string) string {
	const few = 3
	if len(names) <= few {
		return strings.Join(names, ",")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:few], ","), len(names)-few)
}

func partitionListCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the partitions in key order", Args: arguments(0, 0),
		Long:    "List the partitions in key order, and then any bucketed spans and salted counters.\nA replica marked + is still being filled.",
		Example: "  kvctl partition list",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return call(a.conn, cmd, reads, pb.AdminClient.ListPartitions, &pb.ListPartitionsRequest{}, func(list *pb.ListPartitionsResponse) error {
				return a.out.print(each(list.Partitions, jsonPartition), func(w io.Writer) {
					partitionTable(w, list.Partitions...)
					spanTable(w, list.Partitions)
					saltTable(w, list.Partitions)
				})
			})
		},
	}
}

func splitCommand(a *app) *cobra.Command {
	var lane uint8
	cmd := &cobra.Command{
		Use: "split KEY", Short: "Start a new partition at a key", Args: arguments(1, 1),
		Long:    "Start a new partition at a key of --tenant. The cluster never undoes this by\nitself; `kvctl partition merge` does.",
		Example: "  kvctl partition split --tenant shop order/5000\n  kvctl partition split --tenant users --lane 3 m",
		RunE: func(cmd *cobra.Command, args []string) error {
			return longChange(a, cmd, pb.AdminClient.SplitPartition, &pb.SplitPartitionRequest{Tenant: a.conn.tenant, Key: []byte(args[0]), Lane: uint32(lane)})
		},
	}
	cmd.Flags().Uint8Var(&lane, "lane", 0, "split this lane of bucketed keys (1 to 127) or of stripes (128 and up)")
	return cmd
}

func mergeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "merge ID", Short: "Have a partition absorb its right neighbour", Args: arguments(1, 1),
		Example: "  kvctl partition merge 2",
		RunE: withID("partition", func(cmd *cobra.Command, partition uint64) error {
			return longChange(a, cmd, pb.AdminClient.MergePartition, &pb.MergePartitionRequest{Partition: partition})
		}),
	}
}

func moveCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "move ID --from NODE --to NODE", Short: "Move one replica of a partition", Args: arguments(1, 1),
		Long:    "Move one replica of a partition. The cluster leaves it there for one cool-down.",
		Example: "  kvctl partition move 2 --from 1 --to 4",
	}
	fromText := cmd.Flags().String("from", "", "the `node` that has the replica")
	toText := cmd.Flags().String("to", "", "the `node` that is to have it")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *fromText == "" || *toText == "" {
			return usagef("give both --from and --to")
		}
		partition, badPartition := parseID("partition", args[0])
		from, badFrom := parseID("node", *fromText)
		to, badTo := parseID("node", *toText)
		if err := cmp.Or(badPartition, badFrom, badTo); err != nil {
			return err
		}
		return longChange(a, cmd, pb.AdminClient.MovePartition, &pb.MovePartitionRequest{Partition: partition, From: from, To: to})
	}
	return cmd
}

func leadCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "lead ID NODE", Short: "Hand a partition's leadership to one of its replicas", Args: arguments(2, 2),
		Long:    "Hand a partition's leadership to one of its replicas. The cluster leaves it there\nfor one cool-down.",
		Example: "  kvctl partition lead 2 3",
		RunE: func(cmd *cobra.Command, args []string) error {
			partition, badPartition := parseID("partition", args[0])
			node, badNode := parseID("node", args[1])
			if err := cmp.Or(badPartition, badNode); err != nil {
				return err
			}
			return longChange(a, cmd, pb.AdminClient.LeadPartition, &pb.LeadPartitionRequest{Partition: partition, Node: node})
		},
	}
}
