package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/internal/input"
)

// group returns a command that does nothing itself, and only has subcommands.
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

// arguments accepts between least and most arguments. Its error shows the command's usage.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("wrong number of arguments: the form is `%s %s`", cmd.Parent().CommandPath(), cmd.Use)
		}
		return nil
	}
}

func parseID(what, text string) (uint64, error) {
	id, err := input.Uint(text, 64)
	if err != nil || id == 0 {
		return 0, usagef("%q is not the id of a %s; `kvctl %s list` shows them", text, what, what)
	}
	return id, nil
}

// given returns the options whose flags are on the command line.
func given[Option any](cmd *cobra.Command, byFlag map[string]Option) (options []Option) {
	for name, option := range byFlag {
		if cmd.Flags().Changed(name) {
			options = append(options, option)
		}
	}
	return options
}

// withID runs a command whose one argument is the id of a node, a partition or a limit.
func withID(what string, run func(cmd *cobra.Command, id uint64) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		id, err := parseID(what, args[0])
		if err != nil {
			return err
		}
		return run(cmd, id)
	}
}
