// Package keyspace defines where a record lives: its address, the ranges that
// partitions own, and the ids of everything that holds them. The address
// encoding is part of the disk format and of the public routing API.
package keyspace

import (
	"fmt"
	"strings"
)

// Tenant names a set of keys that is kept apart from all others.
type Tenant string

const (
	// DefaultTenant is what an empty tenant name means.
	DefaultTenant Tenant = "default"
	// SystemTenant holds the cluster's own records. No client can name it.
	SystemTenant Tenant = "_system"
)

// Lane is one of a tenant's parallel key spaces. Ordinary keys are in lane 0.
type Lane uint8

// Address is a tenant's name, a zero byte, a lane and a key. Names hold no zero
// byte, so addresses sort by tenant, then lane, then key. The system tenant is
// encoded with an empty name, which puts it before all others.
//
// The bounds of a range are addresses too, but need not have all three parts.
type Address string

// Encode returns the address of a key.
func Encode(tenant Tenant, lane Lane, key []byte) Address {
	return Address(tenant.encoded() + string([]byte{0, byte(lane)}) + string(key))
}

func (t Tenant) encoded() string {
	if t == SystemTenant {
		return ""
	}
	return string(t)
}

// Decode is the inverse of Encode. A bound that names no tenant, such as either
// end of UserRange, gives zero values; the end of a tenant gives its name alone.
func (a Address) Decode() (Tenant, Lane, []byte) {
	name, rest, found := strings.Cut(string(a), "\x00")
	if !found || rest == "" {
		return Tenant(strings.TrimSuffix(strings.TrimSuffix(name, "\x01"), string(UserRange.End))), 0, nil
	}
	return a.Tenant(), Lane(rest[0]), []byte(rest[1:])
}

// Tenant returns the tenant of a full address, without allocating.
func (a Address) Tenant() Tenant {
	name, _, _ := strings.Cut(string(a), "\x00")
	if name == "" {
		return SystemTenant
	}
	return Tenant(name)
}

// Lane returns the lane of a full address, without allocating.
func (a Address) Lane() Lane {
	if !a.Whole() {
		return 0
	}
	return Lane(a[strings.IndexByte(string(a), 0)+1])
}

// Whole reports whether the address has a tenant and a lane, as Encode gives it.
func (a Address) Whole() bool {
	i := strings.IndexByte(string(a), 0)
	return i >= 0 && i+1 < len(a)
}

// Next returns the lowest address above a.
func (a Address) Next() Address { return a + "\x00" }

// String shows the address to people, with the key quoted.
func (a Address) String() string {
	switch a {
	case UserRange.Start:
		return "(start)"
	case UserRange.End:
		return "(end)"
	}
	tenant, lane, key := a.Decode()
	switch {
	case !a.Whole():
		return fmt.Sprintf("(end of %s)", tenant)
	case lane != 0:
		return fmt.Sprintf("%s/lane %d/%q", tenant, lane, key)
	}
	return fmt.Sprintf("%s/%q", tenant, key)
}
