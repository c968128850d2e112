package metastore

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// UsagePages returns the pages of the tenants' accounts, and the version of each by its number.
func (r Records) UsagePages(ctx context.Context) (pages []*peerpb.UsagePage, versions map[uint32]Version, err error) {
	versions = map[uint32]Version{}
	err = each(ctx, r, under(usagePrefix), func(page *peerpb.UsagePage, entry *pb.Entry) error {
		pages, versions[page.GetNumber()] = append(pages, page), Version(entry.GetVersion())
		return nil
	})
	return pages, versions, err
}

// SetUsagePage replaces a page, provided that it is still at a version.
func (r Records) SetUsagePage(ctx context.Context, page *peerpb.UsagePage, version Version) (Version, error) {
	return r.put(ctx, numbered(usagePrefix, uint64(page.GetNumber())), page, &version)
}
