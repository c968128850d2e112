package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/rpc/admincall"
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

// changeTenant is longChange for a request that names a tenant. It checks the name first.
func changeTenant[Request interface{ GetTenant() string }](a *app, cmd *cobra.Command, method admincall.Method[Request, progressStream], request Request) error {
	if err := checkTenantName(request.GetTenant()); err != nil {
		return err
	}
	return longChange(a, cmd, method, request)
}

func checkTenantName(name string) error {
	if name == "" {
		return usagef("NAME is empty; `kvctl tenant list` shows the tenants")
	}
	return asUsage(operation.CheckTenant(name))
}

func tenantIsolateCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "isolate NAME [--nodes ID,...]", Short: "Give a tenant partitions, and perhaps nodes, of its own", Args: arguments(1, 1),
		Long: `Give a tenant partitions of its own, until "kvctl tenant rejoin". With --nodes, its
replicas move to those nodes and all others' move off them. Without, it keeps the
nodes that were named before (rejoin gives them up), or else gets nodes of its own
if its load earns them. The tenant need not have keys yet. The work goes on if this
command is interrupted.`,
		Example: "  kvctl tenant isolate acme\n  kvctl tenant isolate acme --nodes 4,5,6",
	}
	nodes := cmd.Flags().StringSlice("nodes", nil, "the `ids` of at least as many nodes as there are replicas, which leave as many for the other tenants")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("nodes") && len(*nodes) == 0 {
			return usagef("--nodes is empty; leave it out to let the cluster choose")
		}
		request := &pb.IsolateTenantRequest{Tenant: args[0]}
		for _, text := range *nodes {
			node, err := parseID("node", text)
			if err != nil {
				return err
			}
			request.Nodes = append(request.Nodes, node)
		}
		return changeTenant(a, cmd, pb.AdminClient.IsolateTenant, request)
	}
	return cmd
}

func tenantRejoinCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "rejoin NAME [--auto]", Short: "Let a tenant share partitions and nodes again", Args: arguments(1, 1),
		Long: `Let a tenant share partitions and nodes again, and keep the cluster from isolating
it. Its nodes are shared at once; its partitions merge with their neighbours once
they are small and cool.`,
		Example: "  kvctl tenant rejoin acme\n  kvctl tenant rejoin acme --auto",
	}
	automatic := cmd.Flags().Bool("auto", false, "leave no pin, so that the cluster isolates it again if it is big")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return changeTenant(a, cmd, pb.AdminClient.RejoinTenant, &pb.RejoinTenantRequest{Tenant: args[0], Automatic: *automatic})
	}
	return cmd
}

func tenantDeleteCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete NAME [--yes]", Short: "Delete all keys of a tenant and free their space", Args: arguments(1, 1),
		Long: `Delete all keys of a tenant, with its limits and isolation, and free their space.
This cannot be undone. It asks first if standard input is a terminal, and refuses a
tenant that is protected. Stop the tenant's writers first: a write brings it back.
Its usage totals, its tokens and a hash layout stay. To keep a copy, first run
"kvctl backup FILE --only NAME".

Its Lua scripts and its numbered tenants, NAME:1 to NAME:15, are deleted too.
That backup includes the numbered tenants, but not the scripts.`,
		Example: "  kvctl tenant delete acme\n  kvctl tenant delete acme --yes",
	}
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if a.stdinIsTerminal && !*yes {
			if err := confirmDeletion(a, cmd, args[0]); err != nil {
				return err
			}
		}
		return changeTenant(a, cmd, pb.AdminClient.DeleteTenant, &pb.DeleteTenantRequest{Tenant: args[0]})
	}
	return cmd
}

// confirmDeletion says what would be lost, and fails unless the user agrees.
func confirmDeletion(a *app, cmd *cobra.Command, name string) error {
	if err := checkTenantName(name); err != nil {
		return err
	}
	var listed *pb.TenantStatus
	err := call(a.conn, cmd, reads, pb.AdminClient.ListTenants, &pb.ListTenantsRequest{Tenant: name}, func(page *pb.ListTenantsResponse) error {
		if tenants := page.GetTenants(); len(tenants) > 0 {
			listed = tenants[0]
		}
		return nil
	})
	if err != nil {
		return err
	}
	owner, database := keyspace.Tenant(name).Owner()
	if listed.GetProtected() {
		return fmt.Errorf("tenant %s is protected; to delete it, first run `kvctl tenant unprotect %s`", name, owner)
	}
	a.out.notef("Tenant %s had %s when last counted.", name, keysAndBytes(listed.GetKeys(), listed.GetBytes()))
	question := "Delete it for good?"
	if database == 0 {
		question = "Delete it and its numbered tenants for good?"
	}
	if !a.agrees(cmd.Context(), question) {
		return exit(exitNo, errors.New("nothing was deleted"))
	}
	return nil
}

// agrees asks a question on the terminal. Anything but y or yes means no, as does Ctrl-C.
func (a *app) agrees(ctx context.Context, question string) bool {
	_, _ = fmt.Fprintf(a.out.stderr, "%s [y/N] ", question)
	answered := make(chan string, 1)
	go func() { // after Ctrl-C, it ends with the process
		lines := bufio.NewScanner(a.stdin)
		lines.Scan()
		answered <- strings.ToLower(strings.TrimSpace(lines.Text()))
	}()
	select {
	case answer := <-answered:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		return false
	}
}

func tenantProtectCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "protect NAME", Short: "Refuse commands that would delete all of a tenant's keys", Args: arguments(1, 1),
		Long: `Have "kvctl tenant delete", "kvctl restore --replace", FLUSHALL and FLUSHDB refuse a
tenant and its numbered tenants, until "kvctl tenant unprotect". Its keys can still
be written and deleted one by one. The tenant need not have keys yet.`,
		Example: "  kvctl tenant protect acme",
		RunE:    func(cmd *cobra.Command, args []string) error { return protectTenant(a, cmd, args[0], true) },
	}
}

func tenantUnprotectCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "unprotect NAME", Short: "Lift a tenant's protection", Args: arguments(1, 1),
		Example: "  kvctl tenant unprotect acme",
		RunE:    func(cmd *cobra.Command, args []string) error { return protectTenant(a, cmd, args[0], false) },
	}
}

func protectTenant(a *app, cmd *cobra.Command, name string, protected bool) error {
	if err := checkTenantName(name); err != nil {
		return err
	}
	request := &pb.ProtectTenantRequest{Tenant: name, Lift: !protected}
	return call(a.conn, cmd, changes, pb.AdminClient.ProtectTenant, request, func(response *pb.ProtectTenantResponse) error {
		if nodes := response.GetUnconfirmedNodes(); len(nodes) > 0 {
			a.out.notef("these nodes have not confirmed the change, and will follow it once they reach the others: %s", strings.Join(each(nodes, id), ", "))
		}
		return a.out.print(struct {
			Tenant           string   `json:"tenant"`
			Protected        bool     `json:"protected"`
			Changed          bool     `json:"changed"`
			UnconfirmedNodes []uint64 `json:"unconfirmed_nodes"`
		}{name, protected, response.GetChanged(), listJSON(response.GetUnconfirmedNodes())}, func(w io.Writer) {
			switch {
			case protected:
				linef(w, "tenant %s is protected, with its numbered tenants", name)
			case response.GetChanged():
				linef(w, "tenant %s is no longer protected", name)
			default:
				linef(w, "tenant %s was not protected", name)
			}
		})
	})
}
