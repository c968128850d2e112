// Package certs creates a cluster's certificates, and reloads those of a node or a client when
// their files change. A certificate is trusted if it chains to one of the cluster's CAs, and the
// organizational unit in its subject gives its holder's role. There are no revocation lists: to
// withdraw a certificate, an operator replaces its CA.
package certs

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"
)

// Role says whether a certificate belongs to a node or to an admin.
type Role string

// The roles.
const (
	Node  Role = "node"
	Admin Role = "admin"
)

// unit returns the organizational unit that stands for the role in a certificate's subject.
func (r Role) unit() string { return "heatsink-" + string(r) }

// Holder is the owner of a certificate that has been verified.
type Holder struct {
	Role Role
	// Name is the subject's common name.
	Name string
	// Trusted is cancelled when the certificate's CA leaves the bundle.
	Trusted context.Context
}

func roleOf(certificate *x509.Certificate) (Role, error) {
	for _, role := range []Role{Node, Admin} {
		if slices.Contains(certificate.Subject.OrganizationalUnit, role.unit()) {
			return role, nil
		}
	}
	return "", fmt.Errorf("its subject has neither OU=%s nor OU=%s", Node.unit(), Admin.unit())
}
