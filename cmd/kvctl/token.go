package main

import (
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/internal/security/auth"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type tokenJSON struct {
	Name       string    `json:"name"`
	Admin      bool      `json:"admin"`
	Monitor    bool      `json:"monitor"`
	Read       []string  `json:"read"`
	Write      []string  `json:"write"`
	CreateTime time.Time `json:"create_time"`
}

func jsonToken(t *pb.Token) tokenJSON {
	return tokenJSON{t.GetName(), t.GetAdmin(), t.GetMonitor(), listJSON(t.GetRead()), listJSON(t.GetWrite()), t.GetCreateTime().AsTime()}
}

// allowance puts what a token allows into words.
func allowance(t *pb.Token) string {
	if t.GetAdmin() {
		return "admin"
	}
	var parts []string
	if t.GetMonitor() {
		parts = append(parts, "monitor")
	}
	if len(t.GetRead()) > 0 {
		parts = append(parts, "read "+strings.Join(t.GetRead(), ","))
	}
	if len(t.GetWrite()) > 0 {
		parts = append(parts, "write "+strings.Join(t.GetWrite(), ","))
	}
	return strings.Join(parts, "; ")
}

func tokenCreateCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "create NAME (--admin | --monitor | --read TENANT | --write TENANT)", Short: "Make a token and print its secret", Args: arguments(1, 1),
		Long: `Make a token and print its secret, this once: the cluster keeps only a hash.
The first token is made with the admin's certificate of "kvctl cert create".`,
		Example: `  kvctl token create checkout --write shop --read catalog
  kvctl token create prometheus --monitor > prometheus.token
  kvctl token create ops --admin --tls-cert certs/admin.crt --tls-key certs/admin.key`,
	}
	token := new(pb.Token)
	flags := cmd.Flags()
	flags.BoolVar(&token.Admin, "admin", false, "allow everything")
	flags.BoolVar(&token.Monitor, "monitor", false, "allow the dashboard, metrics and commands that only look; they show keys, but no values")
	flags.StringSliceVar(&token.Read, "read", nil, "allow reading the keys of these `tenants`")
	flags.StringSliceVar(&token.Write, "write", nil, "allow writing and reading the keys of these `tenants`")
	cmd.MarkFlagsOneRequired("admin", "monitor", "read", "write")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		token.Name = args[0]
		if _, err := auth.Tidy(token); err != nil {
			return asUsage(err)
		}
		return call(a.conn, cmd, changes, pb.AdminClient.CreateToken, &pb.CreateTokenRequest{Token: token}, func(created *pb.CreateTokenResponse) error {
			a.out.notef("created token %s (%s); its secret is shown only this once", token.Name, allowance(created.Token))
			noteUnconfirmed(a.out, created.UnconfirmedNodes, "refuse")
			return a.out.print(struct {
				tokenJSON
				Secret           string   `json:"secret"`
				UnconfirmedNodes []uint64 `json:"unconfirmed_nodes"`
			}{jsonToken(created.Token), created.Secret, listJSON(created.UnconfirmedNodes)}, func(w io.Writer) { row(w, created.Secret) })
		})
	}
	return cmd
}

func noteUnconfirmed(out *output, nodes []uint64, verb string) {
	for _, node := range nodes {
		out.notef("node %d has not confirmed; it may %s the token until it reaches the controller again", node, verb)
	}
}

func tokenListCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the tokens and what each allows", Args: arguments(0, 0),
		Example: "  kvctl token list",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return call(a.conn, cmd, reads, pb.AdminClient.ListTokens, &pb.ListTokensRequest{}, func(list *pb.ListTokensResponse) error {
				return a.out.print(each(list.Tokens, jsonToken), func(w io.Writer) {
					row(w, "NAME", "CREATED", "ALLOWS")
					for _, t := range list.Tokens {
						row(w, t.Name, clock(t.CreateTime.AsTime()), allowance(t))
					}
				})
			})
		},
	}
}

func tokenRevokeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "revoke NAME", Short: "End a token, and the streams that are open with it", Args: arguments(1, 1),
		Long: `End a token, and the streams that are open with it. The command returns once every
node that can be reached has confirmed, and names those that have not.`,
		Example: "  kvctl token revoke checkout",
		RunE: func(cmd *cobra.Command, args []string) error {
			name := args[0]
			if err := auth.CheckName(name); err != nil {
				return asUsage(err)
			}
			return call(a.conn, cmd, changes, pb.AdminClient.RevokeToken, &pb.RevokeTokenRequest{Name: name}, func(revoked *pb.RevokeTokenResponse) error {
				noteUnconfirmed(a.out, revoked.UnconfirmedNodes, "take")
				return a.out.print(struct {
					Name             string   `json:"name"`
					UnconfirmedNodes []uint64 `json:"unconfirmed_nodes"`
				}{name, listJSON(revoked.UnconfirmedNodes)}, func(w io.Writer) { linef(w, "revoked token %s", name) })
			})
		},
	}
}
