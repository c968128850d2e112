package dedup

import (
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// On disk, page 0 holds the whole table as it once was, and each later batch adds a page with its
// additions. That costs one key for each batch instead of one for each write. No page is ever deleted:
// after maxPages, the whole table is written again and the page numbers are reused.
const maxPages = 256

// A packed row is five uvarints: the sequence, the code shifted left with found
// as its lowest bit, the version, the number and the expiry.
// If the second has the bit hasDetails too, the details follow, after their length.
const (
	rowFields  = 5
	hasDetails = 1 << 13
)

func (r row) appendTo(packed []byte) []byte {
	flags := uint64(r.Code) << 1
	if r.Found {
		flags |= 1
	}
	if r.Details != "" {
		flags |= hasDetails
	}
	for _, field := range [rowFields]uint64{uint64(r.sequence), flags, r.Version, uint64(r.Number), uint64(r.ExpireTime)} {
		packed = binary.AppendUvarint(packed, field)
	}
	if r.Details != "" {
		packed = protowire.AppendString(packed, r.Details)
	}
	return packed
}

var errCutShort = errors.New("a row of the deduplication table is cut short")

func parseRow(packed []byte) (row, []byte, error) {
	var f [rowFields]uint64
	for i := range f {
		var n int
		if f[i], n = binary.Uvarint(packed); n <= 0 {
			return row{}, nil, errCutShort
		}
		packed = packed[n:]
	}
	outcome := Outcome{Code: pb.Code(f[1] &^ hasDetails >> 1), Found: f[1]&1 == 1, Version: f[2], Number: int64(f[3]), ExpireTime: storage.Timestamp(f[4])}
	if f[1]&hasDetails != 0 {
		details, n := protowire.ConsumeString(packed)
		if n < 0 {
			return row{}, nil, errCutShort
		}
		outcome.Details, packed = details, packed[n:]
	}
	return row{Sequence(f[0]), outcome}, packed, nil
}

// Join adds pages to the table, either its own from disk or another partition's. The next Save writes
// the whole table.
func (t *Table) Join(pages ...*peerpb.DedupPage) error {
	t.rewrite = true
	for _, page := range pages {
		t.dropped = max(t.dropped, storage.Timestamp(page.GetDroppedStamp()))
		for _, w := range page.GetWriters() {
			h := t.advance(Writer(w.Id), Sequence(w.LowestOpen), storage.Timestamp(w.NewestStamp))
			for packed := w.Rows; len(packed) > 0; {
				r, rest, err := parseRow(packed)
				if err != nil {
					return err
				}
				t.insert(h, r)
				packed = rest
			}
		}
	}
	return nil
}

// Whole returns the table as one page. Equal tables give equal pages.
func (t *Table) Whole() *peerpb.DedupPage {
	page := &peerpb.DedupPage{DroppedStamp: int64(t.dropped)}
	for _, writer := range slices.Sorted(maps.Keys(t.writers)) {
		var packed []byte
		for _, r := range t.writers[writer].rows {
			packed = r.appendTo(packed)
		}
		page.Writers = append(page.Writers, t.writers[writer].proto(writer, packed))
	}
	return page
}

func (h *history) proto(writer Writer, rows []byte) *peerpb.DedupWriter {
	return &peerpb.DedupWriter{Id: uint64(writer), LowestOpen: uint64(h.lowestOpen), NewestStamp: int64(h.newestStamp), Rows: rows}
}

// Save returns how many pages the table now has on disk, and the last of them if
// that has to be written.
func (t *Table) Save() (pages uint32, last *peerpb.DedupPage) {
	if !t.rewrite && len(t.changed) == 0 {
		return t.pages, nil
	}
	last = new(peerpb.DedupPage)
	for _, writer := range t.changed {
		if h := t.writers[writer]; h != nil {
			last.Writers = append(last.Writers, h.proto(writer, h.unsaved))
			h.unsaved = nil
		}
	}
	t.changed = t.changed[:0]
	if t.rewrite || t.pages == maxPages {
		t.pages, t.rewrite, last = 0, false, t.Whole()
	}
	t.pages++
	return t.pages, last
}
