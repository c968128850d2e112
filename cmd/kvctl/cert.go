package main

import (
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/internal/security/certs"
)

type certJSON struct {
	Kind       string       `json:"kind"`
	Cert       string       `json:"cert"`
	Key        string       `json:"key"`
	Hosts      []string     `json:"hosts"`
	ExpireTime time.Time    `json:"expire_time"`
	Action     certs.Action `json:"action"`
}

func jsonCert(m certs.Made) certJSON {
	return certJSON{m.Kind, m.Files.Cert, m.Files.Key, m.Names, m.Expiry, m.Action}
}

func certCreateCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "create DIR --hosts HOST,...", Short: "Make or renew the certificates of a cluster", Args: arguments(1, 1),
		Long: `Make a CA, an admin's certificate and one certificate for each host, with their keys.
It calls no cluster.

Run it again on the same directory to add a node or to renew one: the CA stays, and
the hosts that are named get new certificates. A node needs ca.crt and its own two
files; a client needs ca.crt. Whoever has ca.key can make any of them.`,
		Example: `  kvctl cert create certs --hosts 10.0.0.1,10.0.0.2,10.0.0.3
  kvctl cert create certs --hosts db4.example.com --alias 10.0.0.4,heatsink.example.com`,
	}
	var order certs.Order
	flags := cmd.Flags()
	flags.StringSliceVar(&order.Hosts, "hosts", nil, "the `names` or IP addresses that the nodes advertise, without ports")
	flags.StringSliceVar(&order.Aliases, "alias", nil, "further `names` for each of these nodes, such as a load balancer's (default: those it had)")
	flags.DurationVar(&order.Life, "valid-for", 365*24*time.Hour, "how long the certificates last; a new CA lasts ten years")
	_ = cmd.MarkFlagRequired("hosts") // it fails only for a flag that does not exist
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if args[0] == "" {
			return usagef("the directory's name is empty")
		}
		if _, err := order.Tidy(); err != nil {
			return asUsage(err)
		}
		made, err := certs.Folder(args[0]).Create(order, time.Now())
		if err != nil {
			return err
		}
		return a.out.print(each(made, jsonCert), func(w io.Writer) { certTable(w, made) })
	}
	return cmd
}

func certTable(w io.Writer, made []certs.Made) {
	row(w, "CERTIFICATE", "ACTION", "EXPIRES", "HOSTS")
	for _, m := range made {
		row(w, m.Files.Cert, string(m.Action), m.Expiry.Local().Format(time.DateOnly), orDash(strings.Join(m.Names, ",")))
	}
	admin, node := made[1].Files, made[2].Files
	row(w)
	row(w, "Each has its key beside it. Keep ca.key and admin.key off the nodes. To use them:")
	linef(w, "  kvd --tls-ca %s --tls-cert %s --tls-key %s ...", node.CA, node.Cert, node.Key)
	linef(w, "  export HEATSINK_TLS_CA=%s", admin.CA)
	linef(w, "  kvctl --tls-cert %s --tls-key %s status", admin.Cert, admin.Key)
}
