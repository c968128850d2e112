package heatmap

import (
	"maps"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// The history is stored in pages, each of which holds the samples that begin in one pagePeriod. When
// samples are merged, the page of the first is written before those of the others are deleted. A crash
// in between leaves some load stored twice, which does no harm, because peaks are never added up.

const (
	pagePeriod = 6 * time.Second
	// idleSaveInterval is how often a history without new load is saved, to record that there was none.
	idleSaveInterval = 10 * time.Minute
)

// pageID is when a page begins, in Unix nanoseconds.
type pageID int64

func pageOf(moment time.Time) pageID { return pageID(moment.Truncate(pagePeriod).UnixNano()) }

// stored says how the stored pages differ from the history.
type stored struct {
	outdated map[pageID]bool
	// urgent is set while they lack some load, or hold keys that they should not.
	urgent  bool
	hasKeys bool
	savedAt time.Time
}

// touch notes that some samples have come, changed or gone.
func (s *stored) touch(samples ...Sample) {
	if s.outdated == nil {
		s.outdated = map[pageID]bool{}
	}
	for _, sample := range samples {
		s.outdated[pageOf(sample.time)] = true
	}
}

// UntilSave returns how long to wait before calling Save, so that each page is written only once it is full.
func UntilSave(now time.Time) time.Duration {
	return now.Add(Interval).Truncate(pagePeriod).Add(pagePeriod - Interval/2).Sub(now)
}

// Save passes the pages that have changed to write, if that is due. A page without samples is to be
// deleted. If keyless is set, the pages name tenants and no keys. Calls must not overlap.
func (h *History) Save(now time.Time, keyless bool, write func(*peerpb.HeatPage) error) error {
	due, samples := h.takeOutdated(now, keyless)
	var full, empty []*peerpb.HeatPage
	for _, id := range due {
		if page := encodePage(id, samples[id], keyless); len(page.Samples) > 0 {
			full = append(full, page)
		} else {
			empty = append(empty, page)
		}
	}
	pages := slices.Concat(full, empty)
	for i, page := range pages {
		if err := write(page); err != nil {
			h.mu.Lock()
			for _, left := range pages[i:] {
				h.stored.touch(Sample{time: time.Unix(0, left.Start)})
			}
			h.stored.urgent = true
			h.mu.Unlock()
			return err
		}
	}
	return nil
}

// Discard stands in for Save while nothing may be stored. It forgets the pages that have gone, of which none was written.
func (h *History) Discard() {
	h.mu.Lock()
	defer h.mu.Unlock()
	clear(h.stored.outdated)
	h.stored.touch(h.samples...)
}

// takeOutdated returns the pages to be written now, oldest first, and their samples.
func (h *History) takeOutdated(now time.Time, keyless bool) ([]pageID, map[pageID][]Sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := &h.stored
	if keyless && s.hasKeys {
		s.touch(h.samples...)
		s.urgent = true
	}
	if !s.urgent && now.Sub(s.savedAt) < idleSaveInterval {
		return nil, nil
	}
	samples := map[pageID][]Sample{}
	for _, sample := range h.samples {
		if id := pageOf(sample.time); s.outdated[id] {
			samples[id] = append(samples[id], sample)
		}
	}
	due := slices.Sorted(maps.Keys(s.outdated))
	*s = stored{hasKeys: !keyless, savedAt: now}
	return due, samples
}

// Restore gives an empty history the stored pages, oldest first. It drops any load that lies ahead of now,
// as some does after the cluster's time has been set back.
func (h *History) Restore(now time.Time, pages []*peerpb.HeatPage) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stored.savedAt = now
	for _, page := range pages {
		h.stored.hasKeys = h.stored.hasKeys || !page.GetKeyless()
		for _, sample := range slicex.Map(page.GetSamples(), decodeSample) {
			if sample.last().After(now) {
				h.stored.touch(sample)
				sample.lasts = now.Sub(sample.time)
			}
			if sample.lasts >= 0 {
				h.samples = append(h.samples, sample)
			}
		}
	}
	h.compact(now)
}

func encodePage(id pageID, samples []Sample, keyless bool) *peerpb.HeatPage {
	page := &peerpb.HeatPage{Start: int64(id), Keyless: keyless}
	for _, s := range mergeWithin(samples, func(Sample) time.Duration { return pagePeriod }, func([]Sample) {}) {
		if keyless {
			s, _ = s.withoutKeys(func(keyspace.Tenant) bool { return true })
		}
		page.Samples = append(page.Samples, encodeSample(s))
	}
	return page
}

func encodeSample(s Sample) *peerpb.HeatSample {
	record := &peerpb.HeatSample{
		First: s.time.UnixNano(), Last: s.last().UnixNano(), Seconds: slicex.Map(s.seconds(), encodePoints), HotKeys: encodePoints(s.hotKeys), Nodes: map[uint64]float32{},
	}
	for node, ops := range s.nodes {
		record.Nodes[uint64(node)] = ops
	}
	record.Marks = slicex.Map(s.marks, func(m mark) *peerpb.HeatMark {
		return &peerpb.HeatMark{Sequence: m.sequence, Time: m.time.UnixNano(), Action: m.action, Diagnosis: m.diagnosis, Start: []byte(m.about.Start), End: []byte(m.about.End)}
	})
	return record
}

func decodeSample(record *peerpb.HeatSample) Sample {
	s := Sample{
		time: time.Unix(0, record.GetFirst()), lasts: time.Duration(record.GetLast() - record.GetFirst()),
		hotKeys: decodePoints(record.GetHotKeys()), nodes: map[keyspace.NodeID]float32{},
	}
	if seconds := slicex.Map(record.GetSeconds(), decodePoints); len(seconds) > 0 {
		s.points, s.peaks = seconds[0], seconds[1:]
	}
	for node, ops := range record.GetNodes() {
		s.nodes[keyspace.NodeID(node)] = ops
	}
	s.marks = slicex.Map(record.GetMarks(), func(m *peerpb.HeatMark) mark {
		about := keyspace.Range{Start: keyspace.Address(m.GetStart()), End: keyspace.Address(m.GetEnd())}
		return mark{m.GetSequence(), time.Unix(0, m.GetTime()), m.GetAction(), m.GetDiagnosis(), about}
	})
	return s
}

func encodePoints(points []Point) *peerpb.HeatPoints {
	record := new(peerpb.HeatPoints)
	for _, p := range points {
		record.Addresses, record.Heat = append(record.Addresses, []byte(p.Address)), append(record.Heat, p.Heat)
	}
	return record
}

func decodePoints(record *peerpb.HeatPoints) []Point {
	points := make([]Point, min(len(record.GetAddresses()), len(record.GetHeat())))
	for i := range points {
		points[i] = Point{keyspace.Address(record.GetAddresses()[i]), record.GetHeat()[i]}
	}
	return points
}
