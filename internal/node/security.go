package node

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"slices"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/node/bootstrap"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	"github.com/heatsink-kv/heatsink/internal/security/certs"
)

func (c Config) secure() bool { return c.TLS != certs.Files{} }

// checkSecurity keeps a node from being open to a network by accident.
func (c Config) checkSecurity() error {
	switch {
	case c.secure() && (c.TLS.CA == "" || c.TLS.Cert == "" || c.TLS.Key == ""):
		return errors.New("--tls-ca, --tls-cert and --tls-key go together; `kvctl cert create` makes all three")
	case c.secure() && c.Insecure:
		return errors.New("--insecure cannot be combined with --tls-cert: a node with TLS always checks its callers")
	case c.secure() || c.Insecure:
		return nil
	case c.Seams.Listener == nil && !isLoopback(c.Listen):
		return exposed("--listen", c.Listen)
	case c.HTTP != "" && !isLoopback(c.HTTP):
		return exposed("--http", c.HTTP)
	case c.RESP != "" && !isLoopback(c.RESP):
		return exposed("--resp", c.RESP)
	}
	return nil
}

func exposed(flag, address string) error {
	return fmt.Errorf("%s %s is beyond loopback, where anyone could read and change the data; "+
		"give --tls-ca, --tls-cert and --tls-key, which `kvctl cert create` makes, or accept that with --insecure", flag, address)
}

// isLoopback does not resolve host names, since the address behind a name can change.
func isLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

// hostName matches a DNS name. Container runtimes put underscores in theirs.
var hostName = regexp.MustCompile(`^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*\.?$`)

// checkHTTPHost takes HOST or HOST:PORT, of which the port is ignored.
func checkHTTPHost(address string) error {
	host := address
	if checkListen(address) == nil {
		host, _, _ = net.SplitHostPort(address)
	}
	if !hostName.MatchString(host) && net.ParseIP(host) == nil {
		return fmt.Errorf("%q is not a host name; give each name in full, as in db1.example.com, without a scheme or a wildcard", address)
	}
	return nil
}

// ownNames returns the hosts under which the HTTP port answers if it asks for no token. Those of
// --join are among them, because one command line often serves all nodes.
func (c Config) ownNames() []string {
	machine, _ := os.Hostname() // a machine without a name has one fewer
	return slices.Concat([]string{c.HTTP, c.Listen, c.Advertise, machine}, c.Join, c.HTTPHosts)
}

// openCertificates loads the TLS files. It needs the advertised address, which the certificate must name.
func (n *Node) openCertificates() error {
	if !n.config.secure() {
		return nil
	}
	host, _, _ := net.SplitHostPort(n.config.Advertise)
	var err error
	if n.certs, err = certs.Open(n.config.TLS, host); err != nil {
		if errors.As(err, new(x509.HostnameError)) {
			return fmt.Errorf("%w; give one of its names with --advertise", err)
		}
		return err
	}
	n.guard = auth.NewGuard(n.certs, &n.keyring, n.config.Logger)
	return nil
}

// watchCertificates reloads the TLS files when they change, until the node stops.
func (n *Node) watchCertificates() {
	if n.certs != nil {
		n.certs.Watch(n.serving, n.config.Logger)
	} else if n.config.Insecure {
		n.config.Logger.Warn("--insecure: nothing is encrypted, and whoever reaches this node may read and change all data")
	}
}

// dialer returns the options for every connection to another node. A proxy in a node's environment is there
// for other programs, and must not carry the cluster's data.
func (n *Node) dialer() bootstrap.Dialer {
	return slices.Concat([]grpc.DialOption{rpc.Direct()}, n.guard.DialOptions(), n.config.Seams.DialOptions)
}
