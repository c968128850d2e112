// Package certs makes a cluster's certificates, and keeps a node's or a client's current
// as their files change. A certificate counts if it leads to one of the cluster's CAs,
// and its subject's organizational unit says what its holder is. There are no
// revocation lists: a certificate is withdrawn by replacing its CA.
package certs

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"
)

// Role is what a certificate's holder is.
type Role string

// The roles.
const (
	Node  Role = "node"
	Admin Role = "admin"
)

// unit is the role as a subject has it.
func (r Role) unit() string { return "heatsink-" + string(r) }

// Holder is the owner of a certificate that has been verified.
type Holder struct {
	Role Role
	// Name is the subject's common name.
	Name string
	// Trusted ends when the certificate's CA leaves the bundle.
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
