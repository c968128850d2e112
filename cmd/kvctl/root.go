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

// app is one invocation of kvctl: its surroundings and its global flags.
type app struct {
	getenv         func(string) string
	stdin          io.Reader
	stdout, stderr io.Writer

	stdinIsTerminal, stdoutIsTerminal, stderrIsTerminal bool

	endpoints    []string
	tenant       string
	timeout      time.Duration
	timeoutGiven bool
	output       string

	credentialFlags credentialFlags
	credentials     func() (credentials, error) // opens the files once

	// started is set once the command line has been accepted, so that any error
	// before then is one of usage.
	started bool
	printed bool // something has gone to stdout

	notes         sync.Mutex // guards stderr and progressShown
	progressShown bool       // the terminal's last line is one to overwrite
}

func (a *app) run(ctx context.Context, args []string) exitCode {
	root := a.rootCommand()
	root.SetArgs(args)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !a.started {
		err = usagef("%v; see `%s --help`", err, cmd.CommandPath())
	}
	return a.finish(err)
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
	global.StringSliceVar(&a.endpoints, "endpoints", endpoints, "`addresses` of one or more nodes ($HEATSINK_ENDPOINTS)")
	global.StringVar(&a.tenant, "tenant", string(keyspace.DefaultTenant), "`name` of the tenant that keys belong to")
	global.DurationVar(&a.timeout, "timeout", 10*time.Second, "how long to wait; long commands have no limit unless this is given")
	global.StringVarP(&a.output, "output", "o", "table", "`format`: table or json")
	a.credentialFlags.declare(global)
	a.credentials = sync.OnceValues(a.loadCredentials)

	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
		}
		root.AddCommand(commands...)
	}
	section("Keys", getCommand(a), putCommand(a), delCommand(a), expireCommand(a), incrCommand(a), addCommand(a), appendCommand(a), scanCommand(a))
	section("Heat", hotCommand(a), topCommand(a), eventsCommand(a), explainCommand(a), keyCommand(a), limitCommand(a))
	section("Cluster", initCommand(a), statusCommand(a), verifyCommand(a), nodeCommand(a), partitionCommand(a), tenantCommand(a), configCommand(a), clockCommand(a))
	section("In and out", importCommand(a), exportCommand(a), backupCommand(a), restoreCommand(a))
	section("Access", certCommand(a), tokenCommand(a))
	section("Tools", benchCommand(a), chaosCommand(a))
	addCompletion(a, root)
	flags.UseDecimal(root)
	return root
}

// accept checks the global flags, and what cobra would check only later.
func (a *app) accept(cmd *cobra.Command, _ []string) error {
	a.tenant = cmp.Or(a.tenant, string(keyspace.DefaultTenant))
	a.timeoutGiven = cmd.Flags().Changed("timeout")
	switch {
	case a.output != "table" && a.output != "json":
		return fmt.Errorf("--output is %q; it must be table or json", a.output)
	case a.timeout <= 0:
		return fmt.Errorf("--timeout is %s; it must be above zero", a.timeout)
	case len(a.endpoints) == 0:
		return errors.New("--endpoints is empty")
	}
	for i, endpoint := range a.endpoints {
		a.endpoints[i] = strings.TrimSpace(endpoint)
		_, port, _ := net.SplitHostPort(a.endpoints[i])
		if _, err := strconv.ParseUint(port, 10, 16); err != nil {
			return fmt.Errorf("endpoint %q is not HOST:PORT, such as %s", endpoint, defaultEndpoint)
		}
	}
	err := cmp.Or(operation.CheckTenant(a.tenant), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
	a.started = err == nil
	return err
}

func init() {
	cobra.EnableCommandSorting = false
}
