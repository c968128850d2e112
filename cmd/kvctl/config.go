package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type settingJSON struct {
	Name        string `json:"name"`
	Value       string `json:"value"`
	Default     string `json:"default"`
	Description string `json:"description"`
}

func jsonSetting(s *pb.Setting) settingJSON {
	return settingJSON{s.Name, s.Value, s.DefaultValue, s.Description}
}

func configListCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the settings", Args: arguments(0, 0),
		Example: "  kvctl config list",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return call(a.conn, cmd, reads, pb.AdminClient.ListSettings, &pb.ListSettingsRequest{}, func(list *pb.ListSettingsResponse) error {
				return a.out.print(each(list.Settings, jsonSetting), func(w io.Writer) {
					row(w, "NAME", "VALUE", "DEFAULT", "DESCRIPTION")
					for _, s := range list.Settings {
						row(w, s.Name, s.Value, s.DefaultValue, s.Description)
					}
				})
			})
		},
	}
}

func configGetCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "get NAME", Short: "Print one setting", Args: arguments(1, 1),
		Example: "  kvctl config get cool-down",
		RunE: func(cmd *cobra.Command, args []string) error {
			return call(a.conn, cmd, reads, pb.AdminClient.ListSettings, &pb.ListSettingsRequest{Name: args[0]}, func(list *pb.ListSettingsResponse) error {
				if len(list.Settings) != 1 {
					return fmt.Errorf("there is no setting %q; `kvctl config list` shows them", args[0])
				}
				s := list.Settings[0]
				return a.out.print(jsonSetting(s), func(w io.Writer) { row(w, s.Value) })
			})
		},
	}
}

func configSetCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "set NAME VALUE", Short: "Change a setting on all nodes", Args: arguments(2, 2),
		Long:    `Change a setting on all nodes, within a second. The value "default" resets it.`,
		Example: "  kvctl config set adaptive observe\n  kvctl config set cool-down default",
		RunE: func(cmd *cobra.Command, args []string) error {
			request := &pb.SetSettingRequest{Name: args[0], Value: args[1]}
			return call(a.conn, cmd, changes, pb.AdminClient.SetSetting, request, func(s *pb.Setting) error {
				if s.Note != "" {
					defer a.out.notef("note: %s", s.Note)
				}
				return a.out.print(jsonSetting(s), func(w io.Writer) { linef(w, "%s is now %s", s.Name, s.Value) })
			})
		},
	}
}
