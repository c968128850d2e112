package feed

import (
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// exportBytes bounds what a snapshot carries of a feed, so that a small and busy partition still moves quickly.
const exportBytes = 2 << 20

// Export returns the end of the feed of a range, for a snapshot.
func (f *Feed) Export(r keyspace.Range) *peerpb.Feed {
	part := f.Part(r)
	for part.bytes > exportBytes {
		part.dropOldest()
	}
	exported := &peerpb.Feed{Floors: keyspace.RevisionsProto(part.floors)}
	for _, c := range part.chunks {
		exported.Chunks = append(exported.Chunks, c.data)
	}
	return exported
}

// Import returns the feed of a replica that starts from a snapshot of a range at a revision. Where the
// exported feed is missing or malformed, the new one begins at that revision.
func Import(exported *peerpb.Feed, r keyspace.Range, at keyspace.Revision, limitBytes int) *Feed {
	f, now := New(r, at, limitBytes), time.Now()
	for _, data := range exported.GetChunks() {
		last, ok := lastRevision(data)
		if !ok {
			return New(r, at, limitBytes)
		}
		data = slices.Clone(data)
		f.chunks, f.bytes = append(f.chunks, chunk{data: data, within: r, last: last, begun: now}), f.bytes+cap(data)
	}
	for _, floor := range keyspace.RevisionsFrom(exported.GetFloors()).Within(r) {
		f.floors = f.floors.With(floor.Range, floor.Value)
	}
	return f
}
