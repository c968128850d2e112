package node

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/auth"
	"github.com/heatsink-kv/heatsink/internal/certs"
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
	}
	return nil
}

func exposed(flag, address string) error {
	return fmt.Errorf("%s %s is beyond loopback, where anyone could read and change the data; "+
		"give --tls-ca, --tls-cert and --tls-key, which `kvctl cert create` makes, or accept that with --insecure", flag, address)
}

// isLoopback looks up no name, since what one stands for can change.
func isLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

// openCertificates has to wait until the node knows the address that they must be for.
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

// watchCertificates lasts while the node serves.
func (n *Node) watchCertificates() {
	if n.certs != nil {
		n.certs.Watch(n.serving, n.config.Logger)
	} else if n.config.Insecure {
		n.config.Logger.Warn("--insecure: nothing is encrypted, and whoever reaches this node may read and change all data")
	}
}

// dialOptions apply to every connection to another node.
func (n *Node) dialOptions() []grpc.DialOption {
	return slices.Concat(n.guard.DialOptions(), n.config.Seams.DialOptions)
}
