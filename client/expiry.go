package client

import (
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// KeepTTL makes a put leave the key's expiry as it is, in place of a [TTL] or [ExpireAt]. A key that was
// absent gets no expiry, so add [IfVersion] if the key may have expired since it was read. Until the
// cluster's active version is 2, the put fails with [ErrUnavailable].
func KeepTTL() PutOption { return set(func(op *peerpb.Op) { op.ExpireTime = operation.KeepTTL }) }

// checkOneExpiry takes a put's expire_time before and after an option. [KeepTTL] and [ExpireAt] both set
// that field, and neither may silently undo the other.
func checkOneExpiry(before, after int64) error {
	if before != 0 && (before == operation.KeepTTL) != (after == operation.KeepTTL) {
		return operation.ErrTwoExpiries
	}
	return nil
}
