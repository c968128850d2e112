package certs

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

// ClientFiles holds a client's CA bundle and, if it has one, its own certificate. It reloads
// them when their files change. It is safe for concurrent use.
type ClientFiles struct {
	files Files

	mu   sync.Mutex
	held clientSet // the last contents that could be used
	read time.Time // when the files were last read
}

// clientSet is the parsed files. A field is nil if the client has no such file.
type clientSet struct {
	authorities []*x509.Certificate
	own         []tls.Certificate
}

// OpenClient reads a client's files. Without a CA file, the client trusts the system's CAs. The
// certificate and the key may both be left out.
func OpenClient(files Files) (*ClientFiles, error) {
	c := &ClientFiles{read: time.Now()}
	var err error
	if files.CA != "" {
		if c.held.authorities, err = readBundle(files.CA); err != nil {
			return nil, err
		}
	}
	if files.Cert != "" {
		if c.held.own, err = readOwn(files); err != nil {
			return nil, err
		}
	}
	c.files = Files{CA: rereadable(files.CA), Cert: rereadable(files.Cert), Key: rereadable(files.Key)}
	return c, nil
}

// rereadable returns an absolute path, which stays valid if the program changes its directory. For a
// pipe it returns "", which cannot be opened, since reading a pipe again could block.
func rereadable(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	absolute, _ := filepath.Abs(path) // empty if there is no working directory
	return absolute
}

func readOwn(files Files) ([]tls.Certificate, error) {
	cert, noCert := readPEM(files.Cert)
	key, noKey := readPEM(files.Key)
	if err := cmp.Or(noCert, noKey); err != nil {
		return nil, err
	}
	own, err := keyPair(files, cert, key)
	return []tls.Certificate{own}, err
}

// current reads the files again unless it has done so within maxAge. A file that is missing
// or damaged, as it may be while it is being replaced, leaves its last contents in force.
func (c *ClientFiles) current(maxAge time.Duration) clientSet {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.read) < maxAge {
		return c.held
	}
	c.read = time.Now()
	if authorities, err := readBundle(c.files.CA); err == nil {
		c.held.authorities = authorities
	}
	if own, err := readOwn(c.files); err == nil {
		c.held.own = own
	}
	return c.held
}

// Config returns a copy of base with what the files hold now.
func (c *ClientFiles) Config(base *tls.Config) *tls.Config {
	config, held := base.Clone(), c.current(0)
	if held.authorities != nil {
		config.RootCAs = poolOf(held.authorities)
	}
	if held.own != nil {
		config.Certificates = held.own
	}
	return config
}

// trusts reports whether any of a connection's verified chains ends at a CA that is still in the bundle.
func (c *ClientFiles) trusts(chains [][]*x509.Certificate) bool {
	authorities := c.current(pollInterval / 2).authorities
	return authorities == nil || slices.ContainsFunc(chains, func(chain []*x509.Certificate) bool {
		return slices.ContainsFunc(authorities, chain[len(chain)-1].Equal)
	})
}
