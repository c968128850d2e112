package client

import (
	"cmp"
	"context"
	"fmt"

	"github.com/heatsink-kv/heatsink/internal/operation"
)

// A page ends early once its keys and values have this size.
const maxPageBytes = 16 << 20

// PageToken is a place in a scan. It is text that a URL can hold as it is, never expires, and works in any
// process and in a gRPC Scan. It may be taken from an untrusted caller, since it cannot lead outside the
// range of the scan that it is given to. It is not encrypted, and shows the last key of its page.
type PageToken string

// Page is one part of a scan.
type Page struct {
	Items []Item
	// Next leads to the following page. It is empty on the last one.
	Next PageToken
}

// ScanPage reads the page of a scan that a token leads to, or the first page if the token is empty. It takes
// the options of [Tenant.Scan]. [Limit] is the size of the page, 1,000 by default and 10,000 at most, and only
// the last page or one that reaches 16 MiB has fewer items.
//
// The pages together have each key at most once, and every key that existed from the first page to the last.
// A token that is damaged, or is from a scan of another tenant, range or direction, gives [ErrInvalid].
func (t Tenant) ScanPage(ctx context.Context, token PageToken, options ...ScanOption) (Page, error) {
	whole, limit, err := t.scanOf(options)
	if err != nil {
		return Page{}, invalid(err)
	}
	if limit = cmp.Or(limit, operation.DefaultScanItems); limit > operation.MaxScanItems {
		return Page{}, invalid(fmt.Errorf("limit is %d; a page has at most %d items", limit, operation.MaxScanItems))
	}
	first, err := whole.AtToken(string(token))
	if err != nil {
		return Page{}, invalid(err)
	}
	var page Page
	for scan, room := &first, maxPageBytes; scan != nil; {
		// One item more than the page holds shows whether there is another page.
		scan.Limit = min(limit+1-len(page.Items), operation.MaxScanItems)
		entries, rest, err := t.readPage(ctx, *scan)
		if err != nil {
			return Page{}, err
		}
		for _, entry := range entries {
			if len(page.Items) == limit || room <= 0 {
				last := page.Items[len(page.Items)-1]
				page.Next = PageToken(whole.Token(whole.After([]byte(last.Key))))
				return page, nil
			}
			page.Items, room = append(page.Items, scannedItem(entry)), room-len(entry.Key)-len(entry.Value)
		}
		scan = rest
	}
	return page, nil
}
