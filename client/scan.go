package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/operation"
)

// A scan's first page is short, in case the caller stops early. Later ones grow.
const firstPageItems = 128

// ScanOption narrows a scan or sets its direction. The zero value does nothing.
type ScanOption struct{ apply func(*scanOptions) }

type scanOptions struct {
	prefix, start, end string
	reverse, keysOnly  bool
	limit              int
}

// Prefix keeps to the keys that begin with prefix. It excludes [Start] and [End].
func Prefix(prefix string) ScanOption { return ScanOption{func(o *scanOptions) { o.prefix = prefix }} }

// Start keeps to the keys from key on, in either direction.
func Start(key string) ScanOption { return ScanOption{func(o *scanOptions) { o.start = key }} }

// End keeps to the keys below key, in either direction.
func End(key string) ScanOption { return ScanOption{func(o *scanOptions) { o.end = key }} }

// Reverse yields the highest key first.
func Reverse() ScanOption { return ScanOption{func(o *scanOptions) { o.reverse = true }} }

// KeysOnly leaves the values out.
func KeysOnly() ScanOption { return ScanOption{func(o *scanOptions) { o.keysOnly = true }} }

// Limit ends the scan after n items; 0 means no limit.
func Limit(n int) ScanOption { return ScanOption{func(o *scanOptions) { o.limit = n }} }

// Scan yields keys in order, each once, and among them every key that exists throughout the
// scan. It is not a snapshot. An error is the last thing that it yields.
func (t Tenant) Scan(ctx context.Context, options ...ScanOption) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		scan, left, err := t.scanOf(options)
		if err != nil {
			yield(Item{}, invalid(err))
			return
		}
		for pageItems := firstPageItems; scan != nil && left > 0; pageItems = min(4*pageItems, operation.MaxScanItems) {
			scan.Limit = min(pageItems, left)
			page, rest, err := t.router.Scan(ctx, *scan)
			if refused := new(route.Error); errors.As(err, &refused) {
				yield(Item{}, errorOf(ctx, refused.Result))
				return
			}
			for _, e := range page {
				if !yield(Item{Key: string(e.Key), Value: bytes.Clone(e.Value), Version: Version(e.Version), ExpireTime: timeOf(e.ExpireTime)}, nil) {
					return
				}
			}
			scan, left = rest, left-len(page)
		}
	}
}

func (t Tenant) scanOf(options []ScanOption) (scan *route.Scan, limit int, err error) {
	var o scanOptions
	for _, option := range options {
		if option.apply != nil {
			option.apply(&o)
		}
	}
	if o.limit < 0 {
		return nil, 0, fmt.Errorf("limit is %d; it must be 0 or more", o.limit)
	}
	whole, err := route.NewScan(t.name, []byte(o.prefix), []byte(o.start), []byte(o.end))
	whole.Reverse, whole.KeysOnly = o.reverse, o.keysOnly
	return &whole, cmp.Or(o.limit, math.MaxInt), err
}
