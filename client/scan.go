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
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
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

// Limit ends the scan after n items; 0 means no limit. For [Tenant.ScanPage] it is the size of the page.
func Limit(n int) ScanOption { return ScanOption{func(o *scanOptions) { o.limit = n }} }

// Scan yields keys in order, each once, and among them every key that exists throughout the
// scan. It is not a snapshot. An error is the last thing that it yields. To go on in a later request or in
// another process, use [Tenant.ScanPage].
func (t Tenant) Scan(ctx context.Context, options ...ScanOption) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		scan, limit, err := t.scanOf(options)
		if err != nil {
			yield(Item{}, invalid(err))
			return
		}
		left := cmp.Or(limit, math.MaxInt)
		for pageItems := firstPageItems; scan != nil && left > 0; pageItems = min(4*pageItems, operation.MaxScanItems) {
			scan.Limit = min(pageItems, left)
			page, rest, err := t.readPage(ctx, *scan)
			if err != nil {
				yield(Item{}, err)
				return
			}
			for _, entry := range page {
				if !yield(scannedItem(entry), nil) {
					return
				}
			}
			scan, left = rest, left-len(page)
		}
	}
}

func (t Tenant) readPage(ctx context.Context, scan route.Scan) (page []*pb.Entry, rest *route.Scan, err error) {
	if t.hook == nil {
		return t.fetchPage(ctx, scan)
	}
	t.hook.observe(ctx, pb.Kind_KIND_SCAN, t.name, func(ctx context.Context) error {
		page, rest, err = t.fetchPage(ctx, scan)
		return err
	})
	return page, rest, err
}

func (t Tenant) fetchPage(ctx context.Context, scan route.Scan) (page []*pb.Entry, rest *route.Scan, err error) {
	page, rest, err = t.router.Scan(ctx, scan)
	if refused, ok := errors.AsType[*route.Error](err); ok {
		err = errorOf(ctx, refused.Result)
	}
	return page, rest, err
}

func scannedItem(e *pb.Entry) Item {
	return Item{Key: string(e.Key), Value: bytes.Clone(e.Value), Version: Version(e.Version), ExpireTime: timeOf(e.ExpireTime)}
}

// scanOf also returns the [Limit], which is 0 if there is none.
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
	return &whole, o.limit, err
}
