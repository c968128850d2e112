package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/internal/input/flags"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/version"
)

const defaultEndpoint = "127.0.0.1:7400"

// app is one invocation of kvctl. Its commands reach the cluster through conn, and print through out.
type app struct {
	getenv          func(string) string
	stdin           io.Reader
	stdinIsTerminal bool

	conn *connector
	out  *output

	// started is set once the command line has been accepted. Any error before then is a usage error.
	started bool
}

func (a *app) run(ctx context.Context, args []string) exitCode {
	root := a.rootCommand()
	root.SetArgs(args)
	root.SetOut(a.out.stdout)
	root.SetErr(a.out.stderr)
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !a.started {
		err = usagef("%v; see `%s --help`", err, cmd.CommandPath())
	}
	return a.out.finish(err)
}

func (a *app) rootCommand() *cobra.Command {
	root := group("kvctl", "Read, write and operate a Heatsink cluster")
	root.Long = root.Short + `.

Exit codes: 0 done; 1 key not found, condition not met or check failed;
2 usage; 3 refused or unreachable; 4 outcome unknown.`
	root.Example = "  kvctl put greeting hello\n  kvctl get greeting\n  kvctl hot"
	root.Version = version.This.String()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentPreRunE = a.accept

	global := root.PersistentFlags()
	endpoints := strings.Split(cmp.Or(a.getenv("HEATSINK_ENDPOINTS"), defaultEndpoint), ",")
	global.StringSliceVar(&a.conn.endpoints, "endpoints", endpoints, "`addresses` of one or more nodes ($HEATSINK_ENDPOINTS)")
	global.StringVar(&a.conn.tenant, "tenant", string(keyspace.DefaultTenant), "`name` of the tenant that keys belong to")
	global.DurationVar(&a.conn.timeout, "timeout", 10*time.Second, "how long to wait; long commands have no limit unless this is given")
	global.StringVarP(&a.out.format, "output", "o", "table", "`format`: table or json")
	var access credentialFlags
	access.declare(global)
	a.conn.credentials = sync.OnceValues(func() (credentials, error) {
		loaded, err := access.withEnvironment(a.getenv).load()
		return loaded, asUsage(err)
	})

	addCommands(a, root)
	addCompletion(a, root)
	flags.UseDecimal(root)
	return root
}

// addCommands builds the tree of commands, in the order and under the headings of the help.
func addCommands(a *app, root *cobra.Command) {
	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
		}
		root.AddCommand(commands...)
	}
	section("Keys", getCommand(a), putCommand(a), delCommand(a), expireCommand(a), incrCommand(a), addCommand(a), appendCommand(a), txnCommand(a), scanCommand(a), watchCommand(a))
	section("Heat", hotCommand(a), topCommand(a), slowCommand(a), eventsCommand(a), explainCommand(a),
		group("key", "Apply a remedy to one key by hand", saltCommand(a), unsaltCommand(a), cacheCommand(a)),
		group("limit", "Hold a tenant, key, prefix or caller to a rate or a size", limitSetCommand(a), limitListCommand(a), limitRemoveCommand(a)))
	section("Cluster", initCommand(a), statusCommand(a), verifyCommand(a), recoverCommand(a),
		group("node", "List, drain and remove nodes", nodeListCommand(a), nodeDrainCommand(a), nodeRemoveCommand(a)),
		group("partition", "List and rearrange partitions",
			partitionListCommand(a), splitCommand(a), mergeCommand(a), moveCommand(a), leadCommand(a)),
		group("tenant", "List, set up, isolate, protect and delete tenants",
			tenantListCommand(a), tenantUsageCommand(a), tenantCreateCommand(a), tenantIsolateCommand(a), tenantRejoinCommand(a),
			tenantProtectCommand(a), tenantUnprotectCommand(a), tenantDeleteCommand(a)),
		group("config", "Show and change the cluster's settings", configListCommand(a), configGetCommand(a), configSetCommand(a)),
		clockCommand(a))
	section("In and out", importCommand(a), exportCommand(a), backupCommand(a), restoreCommand(a))
	section("Access",
		group("cert", "Make a CA and certificates", certCreateCommand(a)),
		group("token", "Say who may do what", tokenCreateCommand(a), tokenListCommand(a), tokenRotateCommand(a), tokenRevokeCommand(a)))
	section("Tools", benchCommand(a),
		group("chaos", "Try to break the promises, on a cluster of its own", chaosRunCommand(a), chaosCheckCommand(a)))
}

// accept checks the global flags. It also checks required and conflicting flags, which cobra would
// do only after this hook, so that those count as usage errors.
func (a *app) accept(cmd *cobra.Command, _ []string) error {
	a.conn.tenant = cmp.Or(a.conn.tenant, string(keyspace.DefaultTenant))
	a.conn.timeoutGiven = cmd.Flags().Changed("timeout")
	switch {
	case a.out.format != "table" && a.out.format != "json":
		return fmt.Errorf("--output is %q; it must be table or json", a.out.format)
	case a.conn.timeout <= 0:
		return fmt.Errorf("--timeout is %s; it must be above zero", a.conn.timeout)
	case len(a.conn.endpoints) == 0:
		return errors.New("--endpoints is empty")
	}
	for i, endpoint := range a.conn.endpoints {
		a.conn.endpoints[i] = strings.TrimSpace(endpoint)
		_, port, _ := net.SplitHostPort(a.conn.endpoints[i])
		if _, err := strconv.ParseUint(port, 10, 16); err != nil {
			return fmt.Errorf("endpoint %q is not HOST:PORT, such as %s", endpoint, defaultEndpoint)
		}
	}
	err := cmp.Or(operation.CheckTenant(a.conn.tenant), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
	a.started = err == nil
	return err
}

func init() {
	cobra.EnableCommandSorting = false
}
