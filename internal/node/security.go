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

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/node/bootstrap"
	"github.com/heatsink-kv/heatsink/internal/observe/metrics"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	"github.com/heatsink-kv/heatsink/internal/security/certs"
)

func (c Config) secure() bool { return c.TLS != certs.Files{} }

// locked reports whether the node refuses callers that have no credentials.
func (c Config) locked() bool { return c.secure() && c.TLSMode == auth.Require }

// checkSecurity keeps a node from being open to a network by accident.
func (c Config) checkSecurity() error {
	switch {
	case c.secure() && (c.TLS.CA == "" || c.TLS.Cert == "" || c.TLS.Key == ""):
		return errors.New("--tls-ca, --tls-cert and --tls-key go together; `kvctl cert create` makes all three")
	case !c.secure() && c.TLSMode != auth.Require:
		return fmt.Errorf("--tls-mode %s needs --tls-ca, --tls-cert and --tls-key; `kvctl cert create` makes all three", c.TLSMode)
	case c.locked() && c.Insecure:
		return errors.New("--insecure cannot be combined with --tls-cert, which makes the node check every caller; " +
			"leave it out or, to lock a running cluster step by step, give --tls-mode allow")
	case c.locked() || c.Insecure:
		return nil
	case c.Seams.Listener == nil && !isLoopback(c.Listen):
		return c.exposed("--listen", c.Listen)
	case c.HTTP != "" && !isLoopback(c.HTTP):
		return c.exposed("--http", c.HTTP)
	case c.RESP != "" && !isLoopback(c.RESP):
		return c.exposed("--resp", c.RESP)
	}
	return nil
}

func (c Config) exposed(flag, address string) error {
	if c.secure() {
		return fmt.Errorf("%s %s is beyond loopback, where --tls-mode %s still lets anyone read and change the data; accept that with --insecure", flag, address, c.TLSMode)
	}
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
	n.guard = auth.NewGuard(auth.Config{Certs: n.certs, Keyring: &n.keyring, Mode: n.config.TLSMode, Names: n.config.ownNames(), Logger: n.config.Logger})
	return nil
}

// watchCertificates reloads the TLS files when they change, until the node stops.
func (n *Node) watchCertificates() {
	if n.certs != nil {
		if !n.config.locked() {
			n.config.Logger.Warn("the node is still open: whoever reaches it may read and change all data, without TLS or a token", "tls_mode", n.config.TLSMode)
		}
		n.certs.Watch(n.serving, n.config.Logger)
	} else if n.config.Insecure {
		n.config.Logger.Warn("--insecure: nothing is encrypted, and whoever reaches this node may read and change all data")
	}
}

// watchTokens ends tokens on time and notes their use, until the node stops.
func (n *Node) watchTokens(now *clock.Clock) {
	if n.guard != nil {
		n.keyring.Run(n.serving, now.Now)
	}
}

// accessReport tells the controller about the node's callers.
func (n *Node) accessReport() *peerpb.AccessReport {
	return &peerpb.AccessReport{Uses: n.keyring.Uses(), Security: n.guard.Security()}
}

func (n *Node) securityMetrics() metrics.Security {
	read := metrics.Security{Mode: n.guard.Security().GetTlsMode(), Open: n.guard.OpenUses()}
	read.TokenExpiries, read.ExpiredTokens = n.keyring.Expiries()
	return read
}

// dialer returns the options for every connection to another node. A proxy in a node's environment is there
// for other programs, and must not carry the cluster's data.
func (n *Node) dialer() bootstrap.Dialer {
	return slices.Concat([]grpc.DialOption{rpc.Direct()}, n.guard.DialOptions(), n.config.Seams.DialOptions)
}
