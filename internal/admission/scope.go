package admission

import (
	"fmt"
	"math/bits"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/wire"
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

// noun is all that a refusal says of its scope, since a key can be long, and a secret.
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

// holds takes a scan to be at the key where its range starts.
func (s Scope) holds(r Request) bool {
	return string(s.Tenant) == r.Op.Tenant && (s.Caller == "" || s.Caller == r.Caller) && s.Covers(r.Op.Key)
}

// detached returns the scope without ties to the buffers that requests arrive in.
func (s Scope) detached() Scope {
	return Scope{keyspace.Tenant(strings.Clone(string(s.Tenant))), strings.Clone(s.Key), strings.Clone(s.Prefix), strings.Clone(s.Caller)}
}

func (s Scope) wholeTenant() bool { return s.Key+s.Prefix+s.Caller == "" }

// refuser makes the refusals of one limit or throttle.
type refuser struct {
	message string
	hint    *pb.Hint
}

func newRefuser(s Scope, cause pb.Throttled_Cause, message string) refuser {
	throttled := &pb.Throttled{Cause: cause, Prefix: []byte(s.Key + s.Prefix), WholeKey: s.Key != ""}
	return refuser{message, &pb.Hint{Throttled: throttled, Limited: cause == pb.Throttled_CAUSE_RATE_LIMIT}}
}

func (r refuser) refuse(retryAfter time.Duration) *pb.Result {
	return &pb.Result{Code: pb.Code_CODE_THROTTLED, Message: r.message, RetryAfter: int64(retryAfter), Hint: r.hint}
}

// work is an estimate of what operations cost a cluster, in small reads.
type work int64

func workOf(op *pb.Op) work {
	const write, scan, bytesPerRead = 3, 8, 2 << 10
	w := work(1)
	if op.Scan != nil {
		w = scan
	} else if wire.IsWrite(op) {
		w = write
	}
	// One that stands for many calls travels alone, so it shares no message's cost.
	return w + work(len(op.Value)/bytesPerRead+bits.Len32(op.Absorbed))
}
