package watch

import (
	"context"
	"errors"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

const (
	// A pass lists for at most listingTime or listingPages. The next first catches up on what has been listed, so
	// that this stays within the feeds however long the listing takes, and the cursor stays short.
	listingTime  = 2 * time.Second
	listingPages = 64
	// A watcher that finds nothing to send for quietTime sends its cursor, so that its client knows it to be alive.
	quietTime = time.Second
)

// catchUp brings the watcher level with an edition of its topic, or further.
//
// Every page that it reads is as of a new read index. So the page is not behind that edition, nor behind
// anything that the client has been shown by this node or another. It reads none until the topic has been
// synced, so the watchers of a partition that is down do not take up the node's few pulls.
func (w *watcher) catchUp(ctx context.Context) error {
	w.hub.catchUps.Add(1)
	moment, spans, err := w.join(ctx)
	if err != nil {
		return err
	}
	if err := w.pass(ctx); err != nil {
		return err
	}
	w.at, w.skipping = w.at.Within(w.layout.ranges...), false
	if len(w.layout.spans) != spans { // the sync left out some lanes
		return errStartOver
	}
	for {
		if _, err := w.ready(ctx); err != nil || !w.maySync(moment, w.hub.now()) {
			return err
		}
		if sent, err := w.send(ctx, &Response{cursor: w.topic.cursors.write(w.at), synced: true}); sent || err != nil {
			return err
		}
		if err := w.pause(ctx); err != nil {
			return err
		}
	}
}

// join waits for an edition that has been synced since the call, and returns its moment and how many spans
// it allows for. The editions after that one lack no change of the topic's keys.
func (w *watcher) join(ctx context.Context) (moment instant, spans int, err error) {
	h, t := w.hub, w.topic
	h.mu.Lock()
	defer h.mu.Unlock()
	var wanted instant
	for spans = -1; ; {
		if spans != len(t.layout.spans) { // an earlier sync may have left out the lanes that are new
			spans, wanted = len(t.layout.spans), h.askForSync(t)
		}
		if t.latest.moment >= wanted {
			w.had.Store(t.latest.number)
			return t.latest.moment, spans, nil
		}
		next := t.next
		h.mu.Unlock()
		select {
		case <-next:
			err = w.checkTime()
		case <-ctx.Done():
			err = ctx.Err()
		}
		if h.mu.Lock(); err != nil {
			return 0, 0, err
		}
	}
}

// askForSync returns the present time, up to which a topic will soon be synced. The caller holds the lock.
func (h *Hub) askForSync(t *topic) instant {
	t.wanted, h.joining[t] = h.now(), struct{}{}
	for _, r := range t.layout.ranges {
		for _, tap := range h.taps.Overlapping(r) {
			tap.Value.urge()
		}
	}
	return t.wanted
}

// pass goes over all the watcher's ranges once. Lane 0 comes first, since it says which other lanes there are.
func (w *watcher) pass(ctx context.Context) error {
	var allowance listingAllowance
	if err := w.passOverLaneZero(ctx, &allowance); err != nil {
		return err
	}
	for i := 1; i < len(w.layout.ranges); i++ {
		lanes := len(w.layout.ranges)
		if err := w.passOver(ctx, w.layout.ranges[i], &allowance); err != nil {
			return err
		}
		if len(w.layout.ranges) != lanes {
			i = 0
		}
	}
	return nil
}

// passOverLaneZero goes on until it has read all of lane 0 after the making of every span that it has heard of.
func (w *watcher) passOverLaneZero(ctx context.Context, allowance *listingAllowance) error {
	for {
		heard := w.heard
		if err := w.passOver(ctx, heard.ranges[0], allowance); err != nil {
			return err
		}
		if w.layout = heard; len(w.heard.spans) == len(heard.spans) {
			return nil
		}
	}
}

// listingAllowance counts what one pass has listed.
type listingAllowance struct {
	began instant
	pages int
}

func (a *listingAllowance) spend(now instant) (spent bool) {
	if a.pages++; a.began == 0 {
		a.began = now
	}
	return a.pages >= listingPages || now-a.began > listingTime
}

func (w *watcher) passOver(ctx context.Context, r keyspace.Range, allowance *listingAllowance) error {
	for !r.Empty() {
		roomBytes, err := w.ready(ctx)
		if err != nil {
			return err
		}
		request := w.requestFor(r, roomBytes)
		shown, more, err := w.showPage(ctx, request, allowance)
		switch {
		case err != nil:
			return err
		case shown.Empty():
			if err := w.pause(ctx); err != nil {
				return err
			}
		case request.List && more && allowance.spend(w.hub.now()):
			return errStartOver
		default:
			r.Start = shown.End
		}
	}
	return nil
}

// requestFor returns the request for the start of a range: for its changes as far as the watcher has revisions,
// and otherwise for all its records.
func (w *watcher) requestFor(r keyspace.Range, roomBytes int) *peerpb.ChangesRequest {
	request := &peerpb.ChangesRequest{Fresh: true, Salted: !w.skipping, KeysOnly: w.topic.keysOnly, LimitBytes: uint32(roomBytes)}
	if gaps := w.at.Gaps(r); len(gaps) > 0 && gaps[0].Start == r.Start {
		r, request.List = gaps[0], !w.skipping
	} else if len(gaps) > 0 {
		r.End = gaps[0].Start
	}
	// Revisions beyond the first partition would only make the request longer.
	if route := w.hub.router.Directory().Find(keyspace.Position{Address: r.Start}); route != nil {
		r.End = min(r.End, route.Range.End)
	}
	if request.Start, request.End = []byte(r.Start), []byte(r.End); !w.skipping {
		request.Since = keyspace.RevisionsProto(w.at.Within(r))
	}
	return request
}

// showPage reads a page and sends it. It returns the range that it has shown, which is empty if it should be tried again.
func (w *watcher) showPage(ctx context.Context, request *peerpb.ChangesRequest, allowance *listingAllowance) (shown keyspace.Range, more bool, err error) {
	p, err := w.pull(ctx, request)
	if p == nil {
		return shown, false, err
	}
	events, unexplained := w.eventsOf(p)
	if unexplained { // a span has been made since lane 0 was read, or these records belong to no key
		if err := w.passOverLaneZero(ctx, allowance); err != nil {
			return shown, false, err
		}
		if _, err := w.ready(ctx); err != nil {
			return shown, false, err
		}
		events, _ = w.eventsOf(p)
	}
	at := w.at.With(p.covered, p.at)
	if !w.skipping && (len(events) > 0 || w.hub.now()-w.sentAt > quietTime) {
		if sent, err := w.send(ctx, &Response{events: events, cursor: w.topic.cursors.write(at)}); !sent {
			return shown, false, err
		}
	}
	if w.at = at; request.List || p.More || w.skipping {
		w.giveUpAt = w.hub.now() + staleTimeout
	}
	w.learnFrom(p)
	return p.covered, p.More, nil
}

// pull returns a nil page, and no error, if no replica could be read just now.
func (w *watcher) pull(ctx context.Context, request *peerpb.ChangesRequest) (*page, error) {
	ctx, cancel := context.WithTimeout(ctx, w.giveUpAt-w.hub.now())
	defer cancel()
	if w.hub.pulls.Acquire(ctx, 1) != nil {
		return nil, nil
	}
	defer w.hub.pulls.Release(1)
	p, err := w.hub.read(ctx, request, true)
	if errors.Is(err, errForgotten) {
		return nil, err
	} else if err != nil || len(p.unsummed) > 0 {
		return nil, nil
	}
	return p, nil
}

// eventsOf encodes a page's entries, less any that no known span explains.
func (w *watcher) eventsOf(p *page) (events []event, unexplained bool) {
	events = make([]event, 0, len(p.Entries))
	for _, entry := range p.Entries {
		if a := keyspace.Address(entry.Key); w.layout.explains(a) {
			events = append(events, event{address: a, wire: encodeEvent(w.topic.Tenant, entry, w.topic.keysOnly)})
		}
	}
	return events, len(events) < len(p.Entries)
}

// learnFrom takes note of the spans and the salted counters of a page that has been shown.
func (w *watcher) learnFrom(p *page) {
	var news bool
	if w.heard, news = w.topic.withSpans(w.heard, p.spans); !news && !p.AnySalted {
		return
	}
	h, t := w.hub, w.topic
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.now()
	if t.learn(p.spans, now); p.AnySalted {
		// The watcher will pass over the sums that the tap read before now, so the topic must publish them again.
		w.summedAt, t.sumsAfter, t.sums = now, now, nil
	}
}
