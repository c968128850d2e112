package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/security/certs"
)

// credentialFlags are the global flags for a cluster with TLS.
type credentialFlags struct {
	files            certs.Files
	token, tokenFile string
}

func (f *credentialFlags) declare(flags *pflag.FlagSet) {
	flags.StringVar(&f.files.CA, "tls-ca", "", "use TLS, and trust the CAs in this `file` ($HEATSINK_TLS_CA)")
	flags.StringVar(&f.files.Cert, "tls-cert", "", "an admin's certificate `file`, in place of a token ($HEATSINK_TLS_CERT)")
	flags.StringVar(&f.files.Key, "tls-key", "", "the key `file` of --tls-cert ($HEATSINK_TLS_KEY)")
	flags.StringVar(&f.token, "token", "", "a token's `secret`; other users can see a command line, so prefer $HEATSINK_TOKEN")
	flags.StringVar(&f.tokenFile, "token-file", "", "a `file` that holds a token's secret ($HEATSINK_TOKEN_FILE)")
}

// withEnvironment fills in missing flags from environment variables. The variables are not used as
// the flags' defaults, because --help would print a secret. If a flag gives a token or a
// certificate, any token in the environment is ignored.
func (f credentialFlags) withEnvironment(getenv func(string) string) credentialFlags {
	if f.token == "" && f.tokenFile == "" && f.files.Cert == "" {
		f.token, f.tokenFile = getenv("HEATSINK_TOKEN"), getenv("HEATSINK_TOKEN_FILE")
	}
	f.files = certs.Files{
		CA:   cmp.Or(f.files.CA, getenv("HEATSINK_TLS_CA")),
		Cert: cmp.Or(f.files.Cert, getenv("HEATSINK_TLS_CERT")),
		Key:  cmp.Or(f.files.Key, getenv("HEATSINK_TLS_KEY")),
	}
	return f
}

// credentials are the token and the certificates that the flags name. Their files are read again
// when they change, so a long command such as top survives a change of the CA or a rotation of the token.
type credentials struct {
	rpc.Credentials
	files *certs.ClientFiles // nil without any --tls flag
}

func (c credentials) DialOptions() []grpc.DialOption {
	if c.files == nil {
		return c.Credentials.DialOptions()
	}
	return append(c.Credentials.DialOptions(), c.files.DialOption(c.TLS))
}

// clientOptions returns the same credentials for a Go client.
func (c credentials) clientOptions() []client.Option {
	options := []client.Option{client.WithName("kvctl")}
	if source := c.Source; source != nil {
		// The client sends the token itself, so that it knows when to move its streams.
		options = append(options, client.WithTokenFunc(func(ctx context.Context) (string, error) { return source.Refresh(ctx, 0), nil }))
		c.Source = nil
	}
	return append(options, client.WithDialOptions(c.DialOptions()...))
}

func (f credentialFlags) load() (loaded credentials, err error) {
	if loaded.Token = strings.TrimSpace(f.token); f.tokenFile != "" {
		if f.token != "" {
			return loaded, errors.New("there is both a token and a token file; give one")
		}
		if loaded.Source, err = rpc.NewTokenSource(context.Background(), rpc.TokenFile(f.tokenFile)); err != nil {
			return loaded, fmt.Errorf("--token-file: %w", err)
		}
	}
	if (f.files.Cert == "") != (f.files.Key == "") {
		return loaded, errors.New("--tls-cert and --tls-key go together")
	}
	if f.files != (certs.Files{}) {
		if loaded.files, err = certs.OpenClient(f.files); err != nil {
			return loaded, fmt.Errorf("--tls-ca, --tls-cert or --tls-key: %w", err)
		}
		loaded.TLS = loaded.files.Config(new(tls.Config))
	}
	return loaded, loaded.Check()
}

// whyNoHandshake returns an error if a TLS mismatch is why kvctl cannot connect. It makes a
// handshake of its own, without a token, because gRPC reports the cause only as text or as a closed
// connection.
func (c *connector) whyNoHandshake(ctx context.Context, credentials credentials) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	for _, endpoint := range c.endpoints {
		conn, err := (&tls.Dialer{Config: credentials.TLS}).DialContext(ctx, "tcp", endpoint)
		if err == nil {
			_ = conn.Close()
		}
		var untrusted *tls.CertificateVerificationError
		hasTLS := errors.As(err, &untrusted) || err == nil
		switch {
		case hasTLS && !credentials.Secure():
			return fmt.Errorf("%s uses TLS; give the cluster's ca.crt with --tls-ca or HEATSINK_TLS_CA, and a token with HEATSINK_TOKEN", endpoint)
		case errors.As(err, new(x509.UnknownAuthorityError)):
			return fmt.Errorf("the certificate of %s is not from a CA that kvctl trusts; give the cluster's ca.crt with --tls-ca or HEATSINK_TLS_CA", endpoint)
		case untrusted != nil:
			return fmt.Errorf("the certificate of %s is refused: %w", endpoint, untrusted.Err)
		case errors.As(err, new(tls.RecordHeaderError)) && credentials.Secure():
			return fmt.Errorf("%s does not use TLS; leave out the token and the --tls flags, and unset their HEATSINK_ variables", endpoint)
		}
	}
	return nil
}
