package certs

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

// Files are the paths of a node's CA bundle, certificate and key, all in PEM form.
type Files struct{ CA, Cert, Key string }

// contents holds the text of the three files.
type contents struct{ ca, cert, key string }

func (f Files) read() (contents, error) {
	ca, noCA := readPEM(f.CA)
	cert, noCert := readPEM(f.Cert)
	key, noKey := readPEM(f.Key)
	if err := cmp.Or(noCA, noCert, noKey); err != nil {
		return contents{}, err
	}
	return contents{ca, cert, key}, nil
}

// Store holds the last version of a node's files in which the CAs, the certificate and the key
// matched each other. It is safe for concurrent use.
type Store struct {
	files   Files
	host    string
	current atomic.Pointer[set]
}

// set is one version of the files, parsed. It never changes once it is in a store.
type set struct {
	contents contents
	own      tls.Certificate
	roots    *x509.CertPool
	trust    map[string]trust // by the CA's certificate, in DER
}

// trust is a context that is cancelled when a CA leaves the bundle.
type trust struct {
	lasts context.Context
	end   context.CancelFunc
}

// Open reads a node's files. The certificate must be valid for host, the name or address at which others reach the node.
func Open(files Files, host string) (*Store, error) {
	s := &Store{files: files, host: host}
	s.current.Store(new(set))
	held, err := files.read()
	if err == nil {
		err = s.adopt(held)
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// adopt makes new contents the current ones, provided that other nodes with the same bundle would
// accept the certificate. Only one goroutine calls it at a time.
func (s *Store) adopt(held contents) error {
	authorities, err := parseBundle(s.files.CA, held.ca)
	if err != nil {
		return err
	}
	old, next := s.current.Load(), &set{contents: held, roots: poolOf(authorities), trust: map[string]trust{}}
	if next.own, err = keyPair(s.files, held.cert, held.key); err != nil {
		return err
	}
	if err := next.checkOwn(s.host); err != nil {
		return fmt.Errorf("%s is no certificate for a node at %s under %s: %w", s.files.Cert, s.host, s.files.CA, err)
	}
	for _, authority := range authorities {
		kept, ok := old.trust[string(authority.Raw)]
		if !ok {
			kept.lasts, kept.end = context.WithCancel(context.Background())
		}
		next.trust[string(authority.Raw)] = kept
	}
	s.current.Store(next)
	for authority, trust := range old.trust {
		if _, kept := next.trust[authority]; !kept {
			trust.end()
		}
	}
	return nil
}

func (s *set) checkOwn(host string) error {
	chain, err := x509.ParseCertificates(slices.Concat(s.own.Certificate...))
	if err != nil {
		return err
	}
	if role, _ := roleOf(chain[0]); role != Node {
		return fmt.Errorf("its subject, %s, lacks OU=%s", chain[0].Subject, Node.unit())
	}
	for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		if _, err := s.rootOf(chain, usage); err != nil {
			return err
		}
	}
	return chain[0].VerifyHostname(host)
}

func (s *set) rootOf(chain []*x509.Certificate, usage x509.ExtKeyUsage) (*x509.Certificate, error) {
	paths, err := chain[0].Verify(x509.VerifyOptions{Roots: s.roots, Intermediates: poolOf(chain[1:]), KeyUsages: []x509.ExtKeyUsage{usage}})
	if err != nil {
		return nil, err
	}
	return paths[0][len(paths[0])-1], nil
}

// Verify checks a chain against the current CAs, and returns the holder of its first certificate.
func (s *Store) Verify(chain []*x509.Certificate) (Holder, error) {
	current := s.current.Load()
	root, err := current.rootOf(chain, x509.ExtKeyUsageClientAuth)
	if err != nil {
		return Holder{}, err
	}
	role, err := roleOf(chain[0])
	if err != nil {
		return Holder{}, err
	}
	return Holder{Role: role, Name: chain[0].Subject.CommonName, Trusted: current.trust[string(root.Raw)].lasts}, nil
}

// Expiry returns when the node's certificate expires.
func (s *Store) Expiry() time.Time { return s.current.Load().own.Leaf.NotAfter }

// ServerConfig returns the configuration for one handshake. It requests the client's certificate,
// but does not check it: the caller does that with Verify.
func (s *Store) ServerConfig() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{s.current.Load().own}, ClientAuth: tls.RequestClientCert,
		SessionTicketsDisabled: true, // no later handshake would have the ticket's key
	}
}

// BrowserConfig is like ServerConfig, but tells the client which CAs it accepts. Without that, a
// browser would offer its user every certificate that it has.
func (s *Store) BrowserConfig() *tls.Config {
	config := s.ServerConfig()
	config.ClientCAs = s.current.Load().roots
	return config
}

// ClientConfig returns the configuration for one handshake with another node.
func (s *Store) ClientConfig() *tls.Config {
	current := s.current.Load()
	return &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{current.own}, RootCAs: current.roots}
}
