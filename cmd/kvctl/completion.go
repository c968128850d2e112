package main

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/plain"
	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// completionTimeout bounds the calls that shell completion makes, since a user is waiting for them.
const completionTimeout = 2 * time.Second

// addCompletion says which values arguments and flags can take. Cobra does the rest.
func addCompletion(a *app, root *cobra.Command) {
	nodes, partitions := a.conn.choicesFrom(nodeChoices), a.conn.choicesFrom(partitionChoices)
	tenants, hotKeys := a.conn.choicesFrom(tenantChoices), a.conn.choicesFrom(a.conn.hotKeyChoices)
	settingChoices := words(each(settings.Definitions(), func(d settings.Definition) string { return cobra.CompletionWithDesc(d.Name, d.Description) })...)
	workloads := each(workload.Kinds(), func(k workload.Kind) string { return cobra.CompletionWithDesc(k.Name, k.Summary) })
	workloadChoices := words(append(workloads, cobra.CompletionWithDesc("replay", "a trace from a file"))...)
	// These complete each command's arguments, in order. A command that is not listed completes
	// file names if its usage has a FILE or a DIR.
	arguments := map[string][]cobra.CompletionFunc{
		"node drain": {nodes}, "node remove": {nodes},
		"partition merge": {partitions}, "partition move": {partitions}, "partition lead": {partitions, nodes},
		"explain": {hotKeys}, "key salt": {hotKeys}, "key unsalt": {hotKeys}, "key cache": {hotKeys},
		"tenant isolate": {tenants}, "tenant rejoin": {tenants}, "tenant delete": {tenants}, "tenant protect": {tenants}, "tenant unprotect": {tenants},
		"config get": {settingChoices}, "config set": {settingChoices, valueChoices},
		"bench": {workloadChoices, traceChoices},
	}
	// These complete flags by their name, whichever command has them.
	flags := map[string]cobra.CompletionFunc{
		"output": words("table", "json"), "layout": words("range", "hash"), "setup": words("auto", "always", "never", "only"),
		"tenant": tenants, "only": tenants, "read": tenants, "write": tenants, "from": nodes, "to": nodes,
	}
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		if listed := arguments[strings.TrimPrefix(cmd.CommandPath(), root.Name()+" ")]; listed != nil || !takesFiles(cmd) {
			cmd.ValidArgsFunction = inOrder(listed)
		}
		for name, choices := range flags {
			if cmd.LocalFlags().Lookup(name) != nil {
				_ = cmd.RegisterFlagCompletionFunc(name, choices) // the flag exists, and is visited once
			}
		}
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(root)
	root.AddCommand(completionCommand(a))
}

func takesFiles(cmd *cobra.Command) bool {
	return strings.Contains(cmd.Use, "FILE") || strings.Contains(cmd.Use, "DIR")
}

func completionCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "completion bash|zsh|fish|powershell", Short: "Print a script that completes commands in a shell", Args: arguments(1, 1),
		Long: `Print a script that completes commands, flags and settings in a shell, and asks
the cluster for its nodes, partitions, tenants and busiest keys. With bash, it
needs the bash-completion package.`,
		Example: `  source <(kvctl completion bash)
  kvctl completion fish | source
  source <(kvctl completion zsh)`,
		ValidArgsFunction: inOrder([]cobra.CompletionFunc{words("bash", "zsh", "fish", "powershell")}),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch root := cmd.Root(); args[0] {
			case "bash":
				return root.GenBashCompletionV2(a.out.stdout, true)
			case "zsh":
				return root.GenZshCompletion(a.out.stdout)
			case "fish":
				return root.GenFishCompletion(a.out.stdout, true)
			case "powershell":
				return root.GenPowerShellCompletionWithDesc(a.out.stdout)
			}
			return usagef("there is no script for %q; choose from bash, zsh, fish and powershell", args[0])
		},
	}
}

func inOrder(arguments []cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, begun string) ([]string, cobra.ShellCompDirective) {
		if len(args) >= len(arguments) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return arguments[len(args)](cmd, args, begun)
	}
}

func words(choices ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)
}

func valueChoices(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	setting, err := settings.Lookup(args[0])
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return append(setting.Choices(), cobra.CompletionWithDesc(settings.Reset, setting.Default())), cobra.ShellCompDirectiveNoFileComp
}

func traceChoices(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if args[0] == "replay" {
		return nil, cobra.ShellCompDirectiveDefault
	}
	return nil, cobra.ShellCompDirectiveNoFileComp
}

// choicesFrom makes a completion function that asks the cluster. If that fails, it offers nothing
// and prints no error.
func (c *connector) choicesFrom(list func(context.Context, pb.AdminClient) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) (choices []string, _ cobra.ShellCompDirective) {
		if !cmd.Flags().Changed("timeout") {
			c.timeout = completionTimeout
		}
		_ = c.withAdmin(cmd, reads, func(ctx context.Context, admin pb.AdminClient) error {
			choices = list(ctx, admin)
			return nil
		})
		return choices, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
	}
}

func nodeChoices(ctx context.Context, admin pb.AdminClient) []string {
	cluster, _ := admin.Status(ctx, new(pb.StatusRequest))
	return each(cluster.GetNodes(), func(n *pb.NodeStatus) string {
		return cobra.CompletionWithDesc(id(n.GetId()), plain.Text(fmt.Sprintf("%s, %s", n.GetAddress(), n.GetState())))
	})
}

func partitionChoices(ctx context.Context, admin pb.AdminClient) []string {
	list, _ := admin.ListPartitions(ctx, new(pb.ListPartitionsRequest))
	return each(list.GetPartitions(), func(p *pb.PartitionStatus) string {
		return cobra.CompletionWithDesc(id(p.GetId()), fmt.Sprintf("led by node %s", id(p.GetLeader())))
	})
}

func tenantChoices(ctx context.Context, admin pb.AdminClient) []string {
	list, _ := admin.ListTenants(ctx, new(pb.ListTenantsRequest))
	return each(list.GetTenants(), (*pb.TenantStatus).GetName)
}

// inertKey matches keys that mean nothing to any shell. The scripts put a choice on the
// command line, and some expand it first, so no other key is offered.
var inertKey = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9/._:@+-]*$`)

func (c *connector) hotKeyChoices(ctx context.Context, admin pb.AdminClient) (keys []string) {
	hot, _ := admin.Hot(ctx, new(pb.HotRequest))
	for _, key := range hot.GetKeys() {
		if key.GetTenant() == c.tenant && inertKey.Match(key.GetKey()) {
			keys = append(keys, string(key.GetKey()))
		}
	}
	return keys
}
