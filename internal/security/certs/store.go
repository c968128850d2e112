package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"sync/atomic"
	"time"
)

// Files are the paths of a node's CA bundle, certificate and key, all in PEM form.
type Files struct{ CA, Cert, Key string }

// contents is what the files hold.
type contents struct{ ca, cert, key string }

func (f Files) read() (contents, error) {
	var held [3]string
	for i, path := range []string{f.CA, f.Cert, f.Key} {
		text, err := readPEM(path)
		if err != nil {
			return contents{}, err
		}
		held[i] = text
	}
	return contents{ca: held[0], cert: held[1], key: held[2]}, nil
}

// Store has the last set of a node's files that made sense together. It is safe for
// concurrent use.
type Store struct {
	files   Files
	host    string
	current atomic.Pointer[set]
}

// set is never changed once it is in a store.
type set struct {
	contents contents
	own      tls.Certificate
	roots    *x509.CertPool
	trust    map[string]trust // by the CA's certificate, in DER
}

type trust struct {
	lasts context.Context
	end   context.CancelFunc
}

// Open reads the files of a node that others reach under a host's name or address.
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

// adopt changes nothing unless other nodes with the same bundle would accept the
// certificate. Only one goroutine calls it at a time.
func (s *Store) adopt(held contents) error {
	authorities, err := parseBundle([]byte(held.ca))
	if err != nil {
		return fmt.Errorf("%s: %w", s.files.CA, err)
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
	var chain []*x509.Certificate
	for _, der := range s.own.Certificate {
		certificate, err := x509.ParseCertificate(der)
		if err != nil {
			return err
		}
		chain = append(chain, certificate)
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

// Verify returns the holder of the first certificate of a chain.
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

// Expiry returns when the node's certificate runs out.
func (s *Store) Expiry() time.Time { return s.current.Load().own.Leaf.NotAfter }

// ServerConfig is for one handshake. It asks for the client's certificate, and leaves
// that to Verify.
func (s *Store) ServerConfig() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{s.current.Load().own}, ClientAuth: tls.RequestClientCert,
		SessionTicketsDisabled: true, // no later handshake would have the ticket's key
	}
}

// BrowserConfig is ServerConfig with the CAs named, so that a browser does not offer
// its user every certificate that it has.
func (s *Store) BrowserConfig() *tls.Config {
	config := s.ServerConfig()
	config.ClientCAs = s.current.Load().roots
	return config
}

// ClientConfig is for one handshake with another node.
func (s *Store) ClientConfig() *tls.Config {
	current := s.current.Load()
	return &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{current.own}, RootCAs: current.roots}
}
