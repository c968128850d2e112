package certs

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"time"

	"github.com/heatsink-kv/heatsink/internal/slicex"
)

const (
	authorityLife = 10 * 365 * 24 * time.Hour
	// backdating makes a new certificate valid on a machine whose clock is behind.
	backdating = time.Hour
)

// pair is a certificate with its key.
type pair struct {
	certificate *x509.Certificate
	key         crypto.Signer
}

func newAuthority(now time.Time) (pair, error) {
	return pair{}.sign(&x509.Certificate{
		// Two CAs share a bundle while one replaces the other, so each gets a name of its own.
		Subject:   pkix.Name{CommonName: "Heatsink CA " + rand.Text()[:8]},
		NotBefore: now.Add(-backdating), NotAfter: now.Add(authorityLife),
		KeyUsage: x509.KeyUsageCertSign, BasicConstraintsValid: true, IsCA: true, MaxPathLenZero: true,
	})
}

// issue returns a certificate whose common name is the first of its names. An admin's certificate
// is valid for no host, so that an admin cannot pose as a node towards a client.
func (ca pair) issue(role Role, names []string, now time.Time, life time.Duration) (pair, error) {
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: names[0], OrganizationalUnit: []string{role.unit()}},
		NotBefore: now.Add(-backdating), NotAfter: now.Add(min(life, ca.certificate.NotAfter.Sub(now))),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, BasicConstraintsValid: true,
	}
	if role == Node {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
		for _, name := range names {
			if ip := net.ParseIP(name); ip != nil {
				template.IPAddresses = append(template.IPAddresses, ip)
			} else {
				template.DNSNames = append(template.DNSNames, name)
			}
		}
	}
	return ca.sign(template)
}

// sign makes a certificate from a template, with a new key. If ca is the zero pair, the certificate is self-signed.
func (ca pair) sign(template *x509.Certificate) (pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return pair{}, err
	}
	if ca.key == nil {
		ca = pair{template, key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.certificate, key.Public(), ca.key)
	if err != nil {
		return pair{}, err
	}
	certificate, err := x509.ParseCertificate(der)
	return pair{certificate, key}, err
}

func namesOf(certificate *x509.Certificate) []string {
	names := append([]string{}, certificate.DNSNames...)
	return append(names, slicex.Map(certificate.IPAddresses, net.IP.String)...)
}
