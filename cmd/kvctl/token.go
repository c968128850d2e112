package main

import (
	"cmp"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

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
	Expired    bool      `json:"expired"`
	// Each of these is null if there is no such time.
	RotateTime       *time.Time `json:"rotate_time"`
	ExpireTime       *time.Time `json:"expire_time"`
	LastUseTime      *time.Time `json:"last_use_time"`
	OverlapEndTime   *time.Time `json:"overlap_end_time"`
	OldSecretUseTime *time.Time `json:"old_secret_use_time"`
}

func jsonToken(t *pb.Token) tokenJSON {
	orNull := func(at *timestamppb.Timestamp) *time.Time {
		if at == nil {
			return nil
		}
		return new(at.AsTime())
	}
	return tokenJSON{
		t.GetName(), t.GetAdmin(), t.GetMonitor(), listJSON(t.GetRead()), listJSON(t.GetWrite()), t.GetCreateTime().AsTime(), t.GetExpired(),
		orNull(t.GetRotateTime()), orNull(t.GetExpireTime()), orNull(t.GetLastUseTime()), orNull(t.GetOverlapEndTime()), orNull(t.GetOldSecretUseTime()),
	}
}

func clockOrNever(at *timestamppb.Timestamp) string {
	if at == nil {
		return "never"
	}
	return clock(at.AsTime())
}

// printSecret prints a token's new secret, and nothing else on standard output unless that is JSON.
func printSecret(out *output, token *pb.Token, secret string, unconfirmed []uint64) error {
	if token.GetExpireTime() != nil {
		out.notef("it expires at %s", clock(token.GetExpireTime().AsTime()))
	}
	noteUnconfirmed(out, unconfirmed, "refuse")
	return out.print(struct {
		tokenJSON
		Secret           string   `json:"secret"`
		UnconfirmedNodes []uint64 `json:"unconfirmed_nodes"`
	}{jsonToken(token), secret, listJSON(unconfirmed)}, func(w io.Writer) { row(w, secret) })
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
		Example: `  kvctl token create checkout --write shop --read catalog --valid-for 2160h
  kvctl token create prometheus --monitor > prometheus.token
  kvctl token create ops --admin --tls-cert certs/admin.crt --tls-key certs/admin.key`,
	}
	token := new(pb.Token)
	flags := cmd.Flags()
	flags.BoolVar(&token.Admin, "admin", false, "allow everything")
	flags.BoolVar(&token.Monitor, "monitor", false, "allow the dashboard, metrics and commands that only look; they show keys, but no values")
	flags.StringSliceVar(&token.Read, "read", nil, "allow reading the keys of these `tenants`")
	flags.StringSliceVar(&token.Write, "write", nil, "allow writing and reading the keys of these `tenants`")
	lifetime := flags.Duration("valid-for", 0, "how long the token works (default for ever)")
	cmd.MarkFlagsOneRequired("admin", "monitor", "read", "write")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if token.Name = args[0]; *lifetime != 0 {
			token.Lifetime = durationpb.New(*lifetime)
		}
		if _, err := auth.Tidy(token); err != nil {
			return asUsage(err)
		}
		return call(a.conn, cmd, changes, pb.AdminClient.CreateToken, &pb.CreateTokenRequest{Token: token}, func(created *pb.CreateTokenResponse) error {
			a.out.notef("created token %s (%s); its secret is shown only this once", token.Name, allowance(created.Token))
			if token.Lifetime != nil && created.Token.GetExpireTime() == nil {
				a.out.notef("the token will NEVER expire, because the node runs a kvd that does not know --valid-for")
			}
			return printSecret(a.out, created.Token, created.Secret, created.UnconfirmedNodes)
		})
	}
	return cmd
}

func tokenRotateCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "rotate NAME", Short: "Give a token a new secret, and print it", Args: arguments(1, 1),
		Long: `Give a token a new secret, and print it this once. The token keeps its name and what
it allows. Its earlier secrets work until the overlap has passed, and then their
open streams end. "kvctl token list" shows whether they are still in use.`,
		Example: `  kvctl token rotate checkout --overlap 24h > checkout.token.new
  kvctl token rotate leaked --overlap 0`,
	}
	overlap := cmd.Flags().Duration("overlap", auth.DefaultOverlap, "how much longer the earlier secrets work; 0 ends them at once")
	lifetime := cmd.Flags().Duration("valid-for", 0, "how long the new secret works; 0 is for ever (default as long as the last one was given)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request := &pb.RotateTokenRequest{Name: args[0], Overlap: durationpb.New(*overlap)}
		if cmd.Flags().Changed("valid-for") {
			request.Lifetime = durationpb.New(*lifetime)
		}
		if err := cmp.Or(auth.CheckName(request.Name), auth.CheckOverlap(request.Overlap), auth.CheckLifetime(request.Lifetime)); err != nil {
			return asUsage(err)
		}
		return call(a.conn, cmd, changes, pb.AdminClient.RotateToken, request, func(rotated *pb.RotateTokenResponse) error {
			old := "no longer works"
			if end := rotated.Token.GetOverlapEndTime(); end != nil {
				old = "works until " + clock(end.AsTime())
			}
			a.out.notef("rotated token %s; the old secret %s, and the new one is shown only this once", request.Name, old)
			return printSecret(a.out, rotated.Token, rotated.Secret, rotated.UnconfirmedNodes)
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
		Use: "list", Short: "List the tokens, what each allows and when it was last used", Args: arguments(0, 0),
		Example: "  kvctl token list",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return call(a.conn, cmd, reads, pb.AdminClient.ListTokens, &pb.ListTokensRequest{}, func(list *pb.ListTokensResponse) error {
				return a.out.print(each(list.Tokens, jsonToken), func(w io.Writer) { tokenTable(w, list.Tokens) })
			})
		},
	}
}

func tokenTable(w io.Writer, tokens []*pb.Token) {
	row(w, "NAME", "CREATED", "EXPIRES", "LAST USED", "ALLOWS")
	for _, t := range tokens {
		expires := clockOrNever(t.ExpireTime)
		if t.Expired {
			expires += ", expired"
		}
		row(w, t.Name, clock(t.CreateTime.AsTime()), expires, clockOrNever(t.LastUseTime), allowance(t))
		if t.OverlapEndTime != nil {
			row(w, t.Name+" (old secret)", "-", clockOrNever(t.OverlapEndTime), clockOrNever(t.OldSecretUseTime), allowance(t))
		}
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
