package admission

import (
	"fmt"
	"strings"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Scope is the operations of a tenant, narrowed by at most one of the other fields.
type Scope struct {
	Tenant              keyspace.Tenant
	Key, Prefix, Caller string
}

// ScopeOf returns what a limit applies to.
func ScopeOf(limit *pb.Limit) Scope {
	return Scope{Tenant: keyspace.Tenant(limit.GetTenant()), Key: string(limit.GetKey()), Prefix: string(limit.GetPrefix()), Caller: limit.GetCaller()}
}

// String names the scope for people.
func (s Scope) String() string {
	switch {
	case s.Key != "":
		return "key " + keyspace.Encode(s.Tenant, 0, []byte(s.Key)).String()
	case s.Prefix != "":
		return "prefix " + keyspace.Encode(s.Tenant, 0, []byte(s.Prefix)).String()
	case s.Caller != "":
		return fmt.Sprintf("caller %q of tenant %s", s.Caller, s.Tenant)
	}
	return "tenant " + string(s.Tenant)
}

// noun is how a refusal refers to its scope. It leaves out the key, which can be long or secret.
func (s Scope) noun() string {
	switch {
	case s.Key != "":
		return "this key"
	case s.Prefix != "":
		return "this prefix"
	case s.Caller != "":
		return "this caller"
	}
	return "this tenant"
}

// Covers reports whether a key of the scope's tenant is in it, for some caller.
func (s Scope) Covers(key []byte) bool {
	if s.Key != "" {
		return string(key) == s.Key
	}
	return len(key) >= len(s.Prefix) && string(key[:len(s.Prefix)]) == s.Prefix
}

// holds reports whether an operation is in the scope. A scan counts as being at the first key of its
// range.
func (s Scope) holds(r Request) bool {
	return s.hasTenant(r.Op.Tenant) && (s.Caller == "" || s.Caller == r.Caller) && s.Covers(r.Op.Key)
}

func (s Scope) hasTenant(name string) bool {
	owner, _ := keyspace.Tenant(name).Owner()
	return s.Tenant == owner || string(s.Tenant) == name
}

// shareOf returns the operation if the scope holds it, and otherwise nil. Of a transaction, it returns
// just the calls that the scope holds.
func (s Scope) shareOf(r Request) *peerpb.Op {
	if len(r.Op.Calls) == 0 {
		if s.holds(r) {
			return r.Op
		}
		return nil
	}
	if !s.hasTenant(r.Op.Tenant) || s.Caller != "" && s.Caller != r.Caller {
		return nil
	}
	calls := slicex.Filter(r.Op.Calls, func(call *peerpb.Op) bool { return s.Covers(call.Key) })
	if len(calls) == 0 {
		return nil
	}
	return &peerpb.Op{Kind: r.Op.Kind, Tenant: r.Op.Tenant, Calls: calls, RequestId: r.Op.RequestId}
}

// detached returns the scope without ties to the buffers that requests arrive in.
func (s Scope) detached() Scope {
	return Scope{keyspace.Tenant(strings.Clone(string(s.Tenant))), strings.Clone(s.Key), strings.Clone(s.Prefix), strings.Clone(s.Caller)}
}
