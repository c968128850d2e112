package operation

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// The limits of the public API.
const (
	MaxKeyBytes      = 4096
	MaxValueBytes    = 1 << 20
	MaxBatchCalls    = 1000
	MaxStreamOps     = 16384
	DefaultScanItems = 1000
	MaxScanItems     = 10000
	MaxMessageBytes  = 3 << 20
	// MaxScanBytes leaves room in a reply for one more value and the framing.
	MaxScanBytes = 1 << 20

	maxTenantBytes    = 63
	maxRequestIDBytes = 128
	// MaxTTL keeps an expiry within what int64 nanoseconds can hold.
	MaxTTL = 100 * 365 * 24 * time.Hour
)

// CheckTenant returns an error that names the limit, unless a client may use the
// name. An empty one is refused, so the caller first replaces it by the default. A numbered
// tenant is as good as its owner.
func CheckTenant(name string) error {
	owner, _ := keyspace.Tenant(name).Owner()
	name = string(owner)
	if len(name) == 0 || len(name) > maxTenantBytes {
		return fmt.Errorf("tenant is %d bytes; it must be 1 to %d", len(name), maxTenantBytes)
	}
	if strings.ContainsFunc(name, notInTenantName) {
		return fmt.Errorf("tenant %q may hold only A-Z, a-z, 0-9, '.', '_' and '-'", name)
	}
	if name[0] == '_' {
		return fmt.Errorf("tenant %q is reserved: names may not begin with '_'", name)
	}
	return nil
}

func notInTenantName(c rune) bool {
	letter := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
	digit := '0' <= c && c <= '9'
	return !letter && !digit && c != '.' && c != '_' && c != '-'
}

// CheckValueSize refuses a value that is too long.
func CheckValueSize(bytes uint64) error {
	if bytes > MaxValueBytes {
		return fmt.Errorf("value is %d bytes; the limit is %d (1 MiB)", bytes, MaxValueBytes)
	}
	return nil
}

// CheckOp returns an error that names the field and the limit, unless a client
// may send the operation. An empty tenant is first replaced by the default.
func CheckOp(op *peerpb.Op) error {
	if op.Tenant == "" {
		op.Tenant = string(keyspace.DefaultTenant)
	}
	if err := CheckTenant(op.Tenant); err != nil {
		return err
	}
	switch {
	case !Public.Of(op.Kind):
		return fmt.Errorf("kind %d is not an operation", op.Kind)
	case Compound.Of(op.Kind) != (len(op.Calls) > 0):
		return errors.New("a transaction must have calls, and nothing else may")
	case op.Lane > math.MaxUint8:
		return fmt.Errorf("lane is %d; the limit is %d", op.Lane, math.MaxUint8)
	case keyspace.Lane(op.Lane).IsStripe() && !forStripe(op):
		return fmt.Errorf("lane %d holds stripes, which take only a get or a plain add with a generation", op.Lane)
	case (op.Kind == pb.Kind_KIND_SCAN) != (op.Scan != nil):
		return errors.New("scan must be set for a scan, and for nothing else")
	case len(op.RequestId) > maxRequestIDBytes:
		return fmt.Errorf("request_id is %d bytes; the limit is %d", len(op.RequestId), maxRequestIDBytes)
	case len(op.Value) > MaxValueBytes:
		return CheckValueSize(uint64(len(op.Value)))
	case op.Scan != nil:
		return checkScan(op)
	case len(op.Calls) > 0:
		return checkTxn(op)
	}
	return checkKeyed(op)
}

// checkKeyed checks a call on one key, whether it stands alone or in a transaction.
func checkKeyed(op *peerpb.Op) error {
	switch {
	case len(op.Key) == 0 || len(op.Key) > MaxKeyBytes:
		return fmt.Errorf("key is %d bytes; it must be 1 to %d", len(op.Key), MaxKeyBytes)
	case op.IfExpireTime != nil && op.Kind != pb.Kind_KIND_CHECK:
		return errors.New("if_expire_time is for a check in a transaction")
	case op.GetMaxStaleness() < 0:
		return fmt.Errorf("max_staleness is %s; it must be zero or more", time.Duration(op.GetMaxStaleness()))
	case op.Min != nil && op.Max != nil && *op.Min > *op.Max:
		return fmt.Errorf("min is %d; it must not be above max, which is %d", *op.Min, *op.Max)
	}
	return checkExpiry(op)
}

// MaxVersionFloor keeps a client from using up the versions of a partition, which it shares
// with other tenants. It rises faster than any partition takes writes, so a counter that has
// been raised to it is soon below it again, and so is the floor of a span made from there.
func MaxVersionFloor(now time.Time) uint64 { return 2 * uint64(max(now.UnixMicro(), 0)) }

func forStripe(op *peerpb.Op) bool {
	return (Collapsible | Summable).Of(op.Kind) && op.Generation != 0 && op.RequestId == ""
}

func checkScan(op *peerpb.Op) error {
	// A scan resumes just above the last key that it returned.
	const maxBound = MaxKeyBytes + 1
	switch {
	case len(op.Key) > maxBound:
		return fmt.Errorf("start is %d bytes; the limit is %d", len(op.Key), MaxKeyBytes)
	case len(op.Scan.End) > maxBound:
		return fmt.Errorf("end is %d bytes; the limit is %d", len(op.Scan.End), MaxKeyBytes)
	case op.Scan.Limit > MaxScanItems:
		return fmt.Errorf("limit is %d; it must be at most %d", op.Scan.Limit, MaxScanItems)
	}
	return nil
}

// ScanBounds returns the range [from, to) that a scan's prefix, or its start and end,
// stand for. An empty to means no bound.
func ScanBounds(prefix, start, end []byte) (from, to []byte, err error) {
	for i, bound := range [][]byte{prefix, start, end} {
		if len(bound) > MaxKeyBytes {
			return nil, nil, fmt.Errorf("%s is %d bytes; the limit is %d", []string{"prefix", "start", "end"}[i], len(bound), MaxKeyBytes)
		}
	}
	switch {
	case len(prefix) > 0 && len(start)+len(end) > 0:
		return nil, nil, errors.New("prefix cannot be combined with start or end")
	case len(prefix) > 0:
		return prefix, keyspace.PrefixEnd(prefix), nil
	case len(end) > 0 && bytes.Compare(start, end) > 0:
		return nil, nil, errors.New("start is above end; the range is [start, end) in both directions")
	}
	return start, end, nil
}
