package metastore

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// UsagePages returns the pages of the tenants' accounts, and the version of each by its number.
func (r Records) UsagePages(ctx context.Context) ([]*peerpb.UsagePage, map[uint32]Version, error) {
	entries, err := r.entries(ctx, under(usagePrefix), 0)
	if err != nil {
		return nil, nil, err
	}
	var pages []*peerpb.UsagePage
	versions := map[uint32]Version{}
	for _, entry := range entries {
		page := new(peerpb.UsagePage)
		if err := decode(entry.GetKey(), entry.GetValue(), page); err != nil {
			return nil, nil, err
		}
		pages, versions[page.GetNumber()] = append(pages, page), Version(entry.GetVersion())
	}
	return pages, versions, nil
}

// SetUsagePage replaces a page, provided that it is still at a version.
func (r Records) SetUsagePage(ctx context.Context, page *peerpb.UsagePage, version Version) (Version, error) {
	return r.put(ctx, numbered(usagePrefix, uint64(page.GetNumber())), page, &version)
}
