package operation

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// KeepTTL is the expire_time of a put that leaves the key's expiry as it is. It is a value of that field
// because a node of protocol 1 refuses it there. Such a node would ignore a new field, and clear the expiry.
const KeepTTL int64 = -1

// ErrTwoExpiries refuses a put that says in more than one way when its key expires.
var ErrTwoExpiries = errors.New("a put takes only one of ttl, expire_time and keep_ttl")

// KeepsTTL reports whether an operation is a put that keeps its key's expiry.
func KeepsTTL(op *peerpb.Op) bool { return op.ExpireTime == KeepTTL }

// ExpireTime returns a moment as a put's expire_time, unless that cannot hold it.
func ExpireTime(t time.Time) (int64, error) {
	if !t.After(time.Unix(0, 0)) || t.After(time.Unix(0, math.MaxInt64)) {
		return 0, fmt.Errorf("expire_time is %s; it must lie between 1970 and 2262", t.Format(time.RFC3339))
	}
	return t.UnixNano(), nil
}

// CheckTTL refuses a ttl that was given but is out of bounds.
func CheckTTL(ttl time.Duration) error {
	if ttl <= 0 || ttl > MaxTTL {
		return fmt.Errorf("ttl is %s; it must be above zero and at most 100 years", ttl)
	}
	return nil
}

func checkExpiry(op *peerpb.Op) error {
	switch {
	case op.Restored && op.ExpireTime < 0: // a record's expiry is a moment, and must not be taken for KeepTTL
		return fmt.Errorf("expire_time is %d; it must be after 1970, or 0 for never", op.ExpireTime)
	case op.ExpireTime < KeepTTL || op.ExpireTime != 0 && op.Kind != pb.Kind_KIND_PUT:
		return errors.New("expire_time is for a put, and must be after 1970")
	case op.ExpireTime != 0 && op.Ttl != 0:
		return ErrTwoExpiries
	case op.Ttl != 0:
		return CheckTTL(time.Duration(op.Ttl))
	}
	return nil
}
