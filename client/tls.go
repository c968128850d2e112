package client

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"runtime"
	"sync"
	"weak"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/security/certs"
)

// WithTLS connects over TLS. The configuration's RootCAs has the cluster's CA; [LoadTLS]
// makes one from a file. Every node's certificate must be for the address that it is
// dialled at: the endpoint, or else the one that it advertises.
func WithTLS(config *tls.Config) Option {
	return Option{func(c *dialConfig) { c.credentials.TLS = cmp.Or(config, new(tls.Config)) }}
}

// LoadTLS returns a configuration that trusts the CAs in a PEM file, such as the ca.crt of
// "kvctl cert create".
//
// A client that is given it with [WithTLS] follows the file, so the CA can be replaced
// without a restart. It reads the file for each new connection, and closes connections
// whose CA has left it. While the file is missing or damaged, its last contents hold.
// The configuration may be cloned and changed, but a client whose RootCAs the program has
// changed trusts exactly those.
func LoadTLS(caFile string) (*tls.Config, error) {
	if caFile == "" {
		return nil, errors.New("the name of the CA's file is empty")
	}
	files, err := certs.OpenClient(certs.Files{CA: caFile})
	if err != nil {
		return nil, err
	}
	config := files.Config(new(tls.Config))
	pool := weak.Make(config.RootCAs)
	origins.Store(pool, origin{files, config.RootCAs.Clone()})
	runtime.AddCleanup(config.RootCAs, func(pool weak.Pointer[x509.CertPool]) { origins.Delete(pool) }, pool)
	return config, nil
}

// origins maps a weak pointer to each pool that LoadTLS has made to its origin, for as long
// as the program has the pool.
//
// A tls.Config cannot follow a file by itself. It would have to turn off the standard checks
// and make its own in VerifyConnection, which is not told what IP address was dialled, and
// so would take any node's certificate for any other's.
var origins sync.Map

type origin struct {
	files  *certs.ClientFiles
	loaded *x509.CertPool // what the pool held when LoadTLS returned it
}

func securityOptions(credentials rpc.Credentials) []grpc.DialOption {
	options, config := credentials.DialOptions(), credentials.TLS
	if config == nil {
		return options
	}
	if found, ok := origins.Load(weak.Make(config.RootCAs)); ok && found.(origin).loaded.Equal(config.RootCAs) {
		return append(options, found.(origin).files.DialOption(config))
	}
	return options
}
