package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var layouts = map[string]pb.CreateTenantRequest_Layout{
	"range": pb.CreateTenantRequest_LAYOUT_RANGE,
	"hash":  pb.CreateTenantRequest_LAYOUT_HASH,
}

func tenantCreateCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "create NAME [--layout range|hash]", Short: "Choose a tenant's layout before it has keys", Args: arguments(1, 1),
		Long: `Choose a tenant's layout before it has keys. A tenant that is simply written to has
the range layout: keys lie in order, and the cluster buckets a run of them if it
gets hot. With hash, all keys are spread over lanes from the start, for good, and
every scan merges the lanes. --shard-by keeps the keys of one entity in one lane,
so that a scan within it reads that lane alone.`,
		Example: "  kvctl tenant create events --layout hash\n  kvctl tenant create users --layout hash --shard-by /",
	}
	flags := cmd.Flags()
	layout := flags.String("layout", "range", "range or hash")
	shardBy := flags.String("shard-by", "", "hash only the part of a key before the first `separator`")
	lanes := flags.Uint32("lanes", 0, "how many, from 2 to 127 (default: one for each node, and at least 6)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name := args[0]
		chosen, known := layouts[*layout]
		switch err := operation.CheckTenant(name); {
		case err != nil:
			return asUsage(err)
		case !known:
			return usagef("--layout is %q; it must be range or hash", *layout)
		case chosen != pb.CreateTenantRequest_LAYOUT_HASH && (flags.Changed("shard-by") || flags.Changed("lanes")):
			return usagef("--shard-by and --lanes need --layout hash")
		case flags.Changed("shard-by") && *shardBy == "":
			return usagef("--shard-by is empty; leave it out to hash whole keys")
		case flags.Changed("lanes") && (*lanes < 2 || *lanes > keyspace.MaxLanes):
			return usagef("--lanes is %d; it must be 2 to %d", *lanes, keyspace.MaxLanes)
		}
		request := &pb.CreateTenantRequest{Tenant: name, Layout: chosen, ShardBy: []byte(*shardBy), Lanes: *lanes}
		return call(a.conn, cmd, changes, pb.AdminClient.CreateTenant, request, func(created *pb.CreateTenantResponse) error {
			return a.out.print(struct {
				Tenant string `json:"tenant"`
				Layout string `json:"layout"`
				Lanes  uint32 `json:"lanes"`
				shardByJSON
			}{name, *layout, created.Lanes, jsonShardBy([]byte(*shardBy))}, func(w io.Writer) { row(w, layoutText(name, created.Lanes, *shardBy)) })
		})
	}
	return cmd
}

func layoutText(tenant string, lanes uint32, shardBy string) string {
	switch {
	case lanes == 0:
		return "Tenant " + tenant + " keeps its keys in order."
	case shardBy == "":
		return "Tenant " + tenant + " hashes its keys over " + plural(lanes, "lane") + "."
	}
	return "Tenant " + tenant + " hashes its keys over " + plural(lanes, "lane") + `, by their part before "` + shardBy + `".`
}
