package keyspace

import (
	"strconv"
	"strings"
)

// Databases is the number of Redis databases that a tenant has. Database 0 is the tenant itself, and
// each other one is a numbered tenant, TENANT:n.
const Databases = 16

// Database returns the tenant that holds one of a tenant's databases.
func (t Tenant) Database(n int) Tenant {
	if n == 0 {
		return t
	}
	return t + ":" + Tenant(strconv.Itoa(n))
}

// Owner is the inverse of Database. Any name that Database does not give is its own owner.
func (t Tenant) Owner() (owner Tenant, database int) {
	name, number, numbered := strings.Cut(string(t), ":")
	if !numbered {
		return t, 0
	}
	if n, err := strconv.Atoi(number); err == nil && n > 0 && n < Databases && number[0] >= '1' {
		return Tenant(name), n
	}
	return t, 0
}

// NumberedRange covers all numbered tenants of a tenant, and no other. Their names sort as text, so 9 is the last.
func NumberedRange(owner Tenant) Range {
	return Range{Start: TenantRange(owner.Database(1)).Start, End: TenantRange(owner.Database(9)).End}
}

// Numbered returns a tenant's numbered tenants. A numbered tenant has none itself.
func (t Tenant) Numbered() (numbered []Tenant) {
	if _, database := t.Owner(); database == 0 {
		for n := 1; n < Databases; n++ {
			numbered = append(numbered, t.Database(n))
		}
	}
	return numbered
}
