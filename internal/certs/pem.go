package certs

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
)

const certificateBlock = "CERTIFICATE"

// parseBundle refuses a file that is cut short, which would otherwise read as one with
// fewer certificates.
func parseBundle(data []byte) ([]*x509.Certificate, error) {
	var certificates []*x509.Certificate
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != certificateBlock {
			return nil, fmt.Errorf("it holds a %.40q, where only certificates belong", block.Type)
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, err
		}
		certificates = append(certificates, certificate)
	}
	switch {
	case bytes.Count(data, []byte("-----BEGIN")) > len(certificates):
		return nil, errors.New("a certificate in it is damaged or cut short")
	case len(certificates) == 0:
		return nil, errors.New("it holds no certificate in PEM form")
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
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	certificates, err := parseBundle(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return certificates, nil
}

// ReadPool returns the CAs in a file.
func ReadPool(path string) (*x509.CertPool, error) {
	certificates, err := readBundle(path)
	if err != nil {
		return nil, err
	}
	return poolOf(certificates), nil
}
