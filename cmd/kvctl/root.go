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

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/internal/wire"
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
	credentials     func() (wire.Credentials, error) // reads the files once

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

	flags := root.PersistentFlags()
	endpoints := strings.Split(cmp.Or(a.getenv("HEATSINK_ENDPOINTS"), defaultEndpoint), ",")
	flags.StringSliceVar(&a.endpoints, "endpoints", endpoints, "`addresses` of one or more nodes ($HEATSINK_ENDPOINTS)")
	flags.StringVar(&a.tenant, "tenant", string(keyspace.DefaultTenant), "`name` of the tenant that keys belong to")
	flags.DurationVar(&a.timeout, "timeout", 10*time.Second, "how long to wait; long commands have no limit unless this is given")
	flags.StringVarP(&a.output, "output", "o", "table", "`format`: table or json")
	a.credentialFlags.declare(flags)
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
	section("Cluster", initCommand(a), statusCommand(a), verifyCommand(a), nodeCommand(a), partitionCommand(a), tenantCommand(a), configCommand(a))
	section("In and out", importCommand(a), exportCommand(a), backupCommand(a), restoreCommand(a))
	section("Access", certCommand(a), tokenCommand(a))
	section("Tools",
		benchCommand(a),
		chaosCommand(a),
	)
	addCompletion(a, root)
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
	err := cmp.Or(wire.CheckTenant(a.tenant), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
	a.started = err == nil
	return err
}

// group returns a command that only holds others.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, SuggestionsMinimumDistance: 2,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			if like := cmd.SuggestionsFor(args[0]); len(like) > 0 {
				return fmt.Errorf("there is no command %q (did you mean %s?)", args[0], strings.Join(like, " or "))
			}
			return fmt.Errorf("there is no command %q", args[0])
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	var examples []string
	for _, sub := range commands {
		first, _, _ := strings.Cut(sub.Example, "\n")
		examples = append(examples, first)
	}
	cmd.Example = strings.Join(examples, "\n")
	cmd.AddCommand(commands...)
	return cmd
}

// arguments accepts from least to most arguments, and otherwise shows their form.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("wrong number of arguments: the form is `%s %s`", cmd.Parent().CommandPath(), cmd.Use)
		}
		return nil
	}
}

func parseID(what, text string) (uint64, error) {
	id, err := strconv.ParseUint(text, 10, 64)
	if err != nil || id == 0 {
		return 0, usagef("%q is not the id of a %s; `kvctl %s list` shows them", text, what, what)
	}
	return id, nil
}

func init() {
	cobra.EnableCommandSorting = false
}
