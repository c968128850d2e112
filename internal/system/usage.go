package system

import (
	"context"
	"fmt"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// usagePrefix is part of the disk format.
const usagePrefix = "usage/"

// UsagePages returns the pages of the tenants' accounts, and the version of each by its number.
func (r Records) UsagePages(ctx context.Context) ([]*peerpb.UsagePage, map[uint32]Version, error) {
	var pages []*peerpb.UsagePage
	versions := map[uint32]Version{}
	for rest := new(under(usagePrefix)); rest != nil; {
		entries, next, err := r.router.Scan(ctx, *rest)
		if err != nil {
			return nil, nil, fmt.Errorf("the system partition: %w", err)
		}
		for _, entry := range entries {
			page := new(peerpb.UsagePage)
			if err := decode(entry.GetKey(), entry.GetValue(), page); err != nil {
				return nil, nil, err
			}
			pages, versions[page.GetNumber()] = append(pages, page), Version(entry.GetVersion())
		}
		rest = next
	}
	return pages, versions, nil
}

// SetUsagePage replaces a page, provided that it is still at a version.
func (r Records) SetUsagePage(ctx context.Context, page *peerpb.UsagePage, version Version) (Version, error) {
	return r.put(ctx, numbered(usagePrefix, uint64(page.GetNumber())), page, &version)
}
