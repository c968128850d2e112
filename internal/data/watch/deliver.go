package watch

import (
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// deliver hands a tap's page to the topics. asked is when the tap asked for it. The caller holds the lock.
func (h *Hub) deliver(p *page, r round, asked instant) {
	now := h.now()
	// Where the hub had no revision, the page has passed over whatever changed.
	missed := h.at.Gaps(p.covered)
	for _, a := range p.unsummed {
		missed = append(missed, keyspace.Range{Start: a, End: a.Next()})
	}
	h.pages++
	h.at = h.at.With(p.covered, p.at)
	if r.sync {
		h.noteSync(p, asked)
	}
	touched, strayed := h.distribute(p, r, asked)

	// No topic may publish before it has been interrupted, since the edition would have the new revisions.
	for _, gap := range missed {
		for _, t := range h.index.topics(gap) {
			strayed[t] = true
		}
	}
	for t := range strayed {
		t.interrupt(now)
	}
	h.teachSpans(p.spans, now)
	for _, t := range touched {
		t.offer(now)
	}
	if r.sync {
		h.announceSync(p.covered, r.due, now)
	}
}

// noteSync advances the moments of a page's range, but for the addresses whose state it may lack.
func (h *Hub) noteSync(p *page, asked instant) {
	synced, from := keyspace.RangeMap[instant]{}, p.covered.Start
	for _, a := range p.lacking() {
		if !p.covered.Contains(a) {
			continue
		}
		synced = append(synced, keyspace.Piece[instant]{Range: keyspace.Range{Start: from, End: a}, Value: asked})
		from = a.Next()
		synced = append(synced, h.moments.Within(keyspace.Range{Start: a, End: from})...)
	}
	synced = append(synced, keyspace.Piece[instant]{Range: keyspace.Range{Start: from, End: p.covered.End}, Value: asked})
	h.moments = h.moments.Replace(p.covered, synced)
}

// distribute adds a page's entries to their topics. It returns those topics, and the ones that have missed an
// entry: for want of room, or because it is in a lane whose span they do not know.
func (h *Hub) distribute(p *page, r round, asked instant) (touched []*topic, strayed map[*topic]bool) {
	strayed = map[*topic]bool{}
	var entry *pb.Entry
	var e event
	var whole, keyOnly []byte
	visit := func(found *indexEntry) bool {
		t := found.topic
		if strayed[t] || !t.layout.explains(e.address) {
			strayed[t] = true
			return true
		}
		if e.salted && !t.isNewSum(e, entry.Version, r.sums) {
			return true
		} else if !e.salted {
			delete(t.sums, e.address)
		}
		wire := &whole
		if t.keysOnly {
			wire = &keyOnly
		}
		if *wire == nil {
			*wire = encodeEvent(t.Tenant, entry, t.keysOnly)
		}
		if e.wire = *wire; !t.makeRoom(e.bytes()) {
			t.clear() // at once, so that other topics can have the room
			strayed[t] = true
			return true
		}
		if t.lastPage != h.pages {
			touched = append(touched, t)
		}
		t.add(e, h.pages)
		return true
	}
	for _, entry = range p.Entries {
		e, whole, keyOnly = event{address: keyspace.Address(entry.Key), at: p.at, salted: entry.Salt != nil, summedAt: asked}, nil, nil
		h.index.eachAt(e.address, visit)
	}
	return touched, strayed
}

func (h *Hub) teachSpans(spans keyspace.Spans, now instant) {
	if len(spans) == 0 {
		return
	}
	for _, t := range h.index.topics(keyspace.Range{Start: spans[0].Start, End: spans[len(spans)-1].End}) {
		t.learn(spans, now)
	}
}

// announceSync publishes the topics whose moments have advanced: all of a range, or only those that are being joined.
func (h *Hub) announceSync(covered keyspace.Range, toAll bool, now instant) {
	for t := range h.joining {
		if moment := t.moment(); moment > t.latest.moment {
			t.offer(now)
		} else if moment >= t.wanted {
			delete(h.joining, t)
		}
	}
	if !toAll {
		return
	}
	for _, t := range h.index.topics(covered) {
		if t.moment() > t.latest.moment {
			t.offer(now)
		}
	}
}
