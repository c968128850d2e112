package metastore

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// HeatPages returns the pages of the heat map's history, oldest first.
func (r Records) HeatPages(ctx context.Context) ([]*peerpb.HeatPage, error) {
	return list[peerpb.HeatPage](ctx, r, heatPrefix)
}

// SetHeatPage replaces a page, or deletes it if it has no samples.
func (r Records) SetHeatPage(ctx context.Context, page *peerpb.HeatPage) error {
	key := numbered(heatPrefix, uint64(page.GetStart()))
	if len(page.GetSamples()) == 0 {
		return r.delete(ctx, key)
	}
	_, err := r.put(ctx, key, page, nil)
	return err
}
