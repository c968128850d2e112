package client

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// Each call has its own type of option, so that one that it would ignore does not compile.
// A nil option does nothing.
type (
	// GetOption is [MaxStaleness].
	GetOption interface {
		option
		forGet()
	}
	// PutOption is [TTL], [ExpireAt], [KeepTTL], [IfVersion], [RequestID] or [Bulk].
	PutOption interface {
		option
		forPut()
	}
	// DeleteOption is [IfVersion] or [RequestID].
	DeleteOption interface {
		option
		forDelete()
	}
	// ExpireOption is [RequestID].
	ExpireOption interface {
		option
		forExpire()
	}
	// IncrementOption is [Min], [Max], [TTL] or [RequestID].
	IncrementOption interface {
		option
		forIncrement()
	}
	// AddOption is [TTL] or [RequestID].
	AddOption interface {
		option
		forAdd()
	}
	// AppendOption is [TTL].
	AppendOption interface {
		option
		forAppend()
	}

	// TxnOption is [RequestID].
	TxnOption interface {
		option
		forTxn()
	}

	// TTLOption is what [TTL] returns.
	TTLOption interface {
		PutOption
		IncrementOption
		AddOption
		AppendOption
	}
	// VersionOption is what [IfVersion] returns.
	VersionOption interface {
		PutOption
		DeleteOption
	}
	// WriteOption is what [RequestID] returns.
	WriteOption interface {
		PutOption
		IncrementOption
		AddOption
		DeleteOption
		ExpireOption
		TxnOption
	}
)

type option interface{ apply(*peerpb.Op) error }

type setter func(*peerpb.Op) error

func (s setter) apply(op *peerpb.Op) error { return s(op) }

func (setter) forGet()       {}
func (setter) forPut()       {}
func (setter) forDelete()    {}
func (setter) forExpire()    {}
func (setter) forIncrement() {}
func (setter) forAdd()       {}
func (setter) forAppend()    {}
func (setter) forTxn()       {}

func set(change func(*peerpb.Op)) setter {
	return func(op *peerpb.Op) error {
		change(op)
		return nil
	}
}

// MaxStaleness lets a hot key be answered from memory, with a value that was current at
// most this long ago. It is never one that this client has since overwritten, nor one that
// has expired. Zero insists on a linearizable read, even of a key that an operator has
// asked to be cached.
func MaxStaleness(d time.Duration) GetOption {
	return set(func(op *peerpb.Op) { op.MaxStaleness = (*int64)(&d) })
}

// TTL makes the key expire after a time above zero. For a counter it counts only if the
// call creates the key.
func TTL(d time.Duration) TTLOption {
	return setter(func(op *peerpb.Op) error {
		op.Ttl = int64(d)
		return operation.CheckTTL(d)
	})
}

// ExpireAt makes the key expire at a time on the cluster's clock, in place of a [TTL]. If
// that has passed, the put leaves the key absent.
func ExpireAt(t time.Time) PutOption {
	return setter(func(op *peerpb.Op) (err error) {
		op.ExpireTime, err = operation.ExpireTime(t)
		return err
	})
}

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

// IfVersion makes a write depend on the key's version; 0 means that it must be absent.
func IfVersion(v Version) VersionOption {
	return set(func(op *peerpb.Op) { op.IfVersion = (*uint64)(&v) })
}

// RequestID names a write, in at most 128 bytes. For ten minutes, a repeat of it on the same
// key gets the first result, from whichever client or process it comes. Each repeat that
// gets that result starts the ten minutes again.
func RequestID(id string) WriteOption { return set(func(op *peerpb.Op) { op.RequestId = id }) }

// Bulk marks a put as part of a bulk load, such as an import. Its keys may then come in order
// without being taken for an ever-rising sequence, which would spread them and slow their scans.
func Bulk() PutOption { return set(func(op *peerpb.Op) { op.Bulk = true }) }

// Min refuses an increment that would leave the counter below n.
func Min(n int64) IncrementOption { return set(func(op *peerpb.Op) { op.Min = &n }) }

// Max refuses an increment that would leave the counter above n.
func Max(n int64) IncrementOption { return set(func(op *peerpb.Op) { op.Max = &n }) }
