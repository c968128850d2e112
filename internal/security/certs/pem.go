package certs

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/heatsink-kv/heatsink/internal/input"
)

const certificateBlock = "CERTIFICATE"

// pemRepairs removes what editors and `cat` leave in PEM files and encoding/pem does not accept:
// a byte-order mark at the start of each file that was joined, a missing last newline, and CRs.
var pemRepairs = strings.NewReplacer("\ufeff", "", "-----BEGIN", "\n-----BEGIN", "\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// readPEM returns the text of a file of certificates or keys, in the form that encoding/pem takes.
func readPEM(path string) (string, error) {
	text, err := input.ReadFile(path)
	switch {
	case err != nil:
		return "", err
	case strings.HasPrefix(text, "0") && !utf8.ValidString(text): // DER begins with the byte 0x30
		return "", fmt.Errorf("%s is in a binary form such as DER or PKCS #12; convert it to PEM with openssl", path)
	case strings.Contains(text, "\x00"):
		return "", fmt.Errorf("%s is not text, or part of it is UTF-16 and part is not; save it as UTF-8", path)
	}
	var lines strings.Builder
	for line := range strings.Lines(pemRepairs.Replace(text)) {
		lines.WriteString(strings.TrimSpace(line) + "\n")
	}
	return lines.String(), nil
}

// keyPair is tls.X509KeyPair for the text of two files, with errors that name them.
func keyPair(files Files, cert, key string) (tls.Certificate, error) {
	if strings.Contains(key, "ENCRYPTED PRIVATE KEY-----") || strings.Contains(key, "Proc-Type: 4,ENCRYPTED") {
		return tls.Certificate{}, fmt.Errorf("%s is locked with a passphrase; `openssl pkey` makes a copy without one", files.Key)
	}
	both, err := tls.X509KeyPair([]byte(cert), []byte(key))
	if err != nil {
		return both, fmt.Errorf("%s and %s: %w", files.Cert, files.Key, err)
	}
	return both, nil
}

// parseBundle returns the certificates in the text of a file. It refuses a truncated file, which
// would otherwise look like one with fewer certificates.
func parseBundle(path, text string) ([]*x509.Certificate, error) {
	var certificates []*x509.Certificate
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != certificateBlock {
			return nil, fmt.Errorf("%s: it holds a %.40q, where only certificates belong", path, block.Type)
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		certificates = append(certificates, certificate)
	}
	switch {
	case max(strings.Count(text, "-----BEGIN"), strings.Count(text, "-----END")) > len(certificates):
		return nil, fmt.Errorf("%s: a certificate in it is damaged or cut short", path)
	case len(certificates) == 0:
		return nil, fmt.Errorf("%s: it holds no certificate in PEM form", path)
	}
	return certificates, nil
}

func poolOf(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool
}

func readBundle(path string) ([]*x509.Certificate, error) {
	text, err := readPEM(path)
	if err != nil {
		return nil, err
	}
	return parseBundle(path, text)
}
