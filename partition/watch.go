package partition

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/partition/internal/feed"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

const (
	// A page of changes looks at no more than maxChangeRows records.
	maxChangeRows = 8192
	// changeOverheadBytes is more than an event takes beside its key and value.
	changeOverheadBytes = 40
	// A call waits for changes for at most longestChangeWait, and looks no more often than every changeCheckPause.
	longestChangeWait = 2 * time.Second
	changeCheckPause  = 2 * time.Millisecond
)

// Changes reads one page of the records that have changed since some revisions, or of all records. The
// whole page is as of one revision, and shows no intent. Any replica can answer.
func (h *Host) Changes(ctx context.Context, request *peerpb.ChangesRequest) *peerpb.ChangesResponse {
	asked := keyspace.Range{Start: keyspace.Address(request.Start), End: keyspace.Address(request.End)}
	r := h.registry.find(keyspace.Position{Address: asked.Start})
	if r == nil || asked.Empty() {
		return new(peerpb.ChangesResponse)
	}
	c := &changesCall{reader: r.reader, request: request, filter: request.Filter, within: asked, since: keyspace.RevisionsFrom(request.Since)}
	state := c.run(ctx)
	if route := r.Route(); state == nil {
		c.response = peerpb.ChangesResponse{Outcome: c.response.Outcome, Route: route.Proto()}
	} else if route.Descriptor = state.Descriptor; keyspace.Epoch(request.KnownEpoch) != state.Epoch || request.Fresh && route.Leader != h.config.Node {
		c.response.Route = route.Proto()
	}
	return &c.response
}

// changesCall is one call of Changes.
type changesCall struct {
	*reader
	request *peerpb.ChangesRequest
	filter  feed.Filter
	// within is what the page covers. It only shrinks.
	within    keyspace.Range
	since     keyspace.Revisions
	usedBytes int
	response  peerpb.ChangesResponse
}

// run returns the state as of which it has read the page, or nil if it has not.
func (c *changesCall) run(ctx context.Context) *fsm.State {
	if c.request.Fresh && !c.catchUp(ctx, c.within.Start) {
		return nil
	}
	// A range that a merge adds from now on has not been caught up.
	c.within = c.within.Intersect(c.state.Load().Range)
	if c.request.Settle && !c.settle(ctx) {
		return nil
	}
	if c.request.Wait > 0 {
		c.awaitChange(ctx)
	}
	state, read, release := c.begin()
	if state == nil {
		return nil
	}
	defer release()
	if c.ctx.Err() != nil { // a replica stops before anything else changes its records
		return nil
	}
	read()
	c.addSalts(state)
	c.response.Outcome, c.response.Covered = peerpb.ChangesResponse_OUTCOME_READ, keyspace.RevisionProto(c.within, state.Revision())
	return state
}

// awaitChange returns once there is something to tell, or the request's wait is over.
func (c *changesCall) awaitChange(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, min(time.Duration(c.request.Wait), longestChangeWait))
	defer cancel()
	for seen := c.since.Within(c.within); ; {
		state := c.state.Load()
		if history, known := c.feed.Since(seen); !known || history.Any(c.filter) || state.Epoch != keyspace.Epoch(c.request.KnownEpoch) {
			return
		}
		seen = keyspace.Raise(seen, c.within, state.Revision())
		if !syncx.Sleep(ctx, changeCheckPause) || !c.group.Await(ctx, func() bool { return c.state.Load().Applied > state.Applied }) {
			return
		}
	}
}

// begin takes the state, the feed and the records as of one moment. It returns a nil state if they cannot
// answer the request. Otherwise read fills in the entries, and the caller must call release.
func (c *changesCall) begin() (state *fsm.State, read, release func()) {
	c.feedMu.Lock()
	defer c.feedMu.Unlock()
	state = c.state.Load()
	c.within = c.within.Intersect(state.Range)
	since := c.since.Within(c.within)
	history, known := c.feed.Since(since)
	behind := slices.ContainsFunc(since, func(p keyspace.Piece[keyspace.Revision]) bool { return p.Value.After(state.Revision()) })
	switch {
	case c.within.Empty() || c.within.Start != keyspace.Address(c.request.Start) || behind && !c.request.Fresh:
		return nil, nil, nil
	case behind || !known:
		c.response.Outcome = peerpb.ChangesResponse_OUTCOME_FORGOTTEN
		return nil, nil, nil
	}
	read, release = c.open(state, history)
	return state, read, release
}

// open holds on to the records that the page needs.
func (c *changesCall) open(state *fsm.State, history feed.History) (read, release func()) {
	if c.request.List {
		view := c.config.Store.View()
		return func() { c.list(view, listingTime(state, c.config.Clock.Read())) }, view.Close
	}
	var salted [][]byte
	if c.request.Salted {
		salted = c.saltedHomes(state)
	}
	if history.Empty() && len(salted) == 0 {
		return func() {}, func() {}
	}
	records := c.config.Store.Checkpoint()
	return func() { c.readChanged(records, history, salted) }, records.Close
}

func (c *changesCall) saltedHomes(state *fsm.State) (homes [][]byte) {
	for _, salt := range state.Salts {
		if home := keyspace.Address(salt.Address); c.within.Contains(home) && c.filter.Passes(salt.Address) && state.SaltAt(home) != nil {
			homes = append(homes, salt.Address)
		}
	}
	return homes
}

// listingTime returns the time by which a listing passes over expired keys. The watch hears no more of those,
// so this must be a time that cannot go back unless the feed says so.
func listingTime(state *fsm.State, now clock.Reading) storage.Timestamp {
	if !now.Settled || now.Epoch != state.ClockEpoch {
		return state.Time
	}
	return max(state.Time, storage.Timestamp(now.Time.UnixNano()))
}

func (c *changesCall) list(view *storage.View, now storage.Timestamp) {
	rows := 0
	for address, record := range view.Records(c.within, false) {
		if rows++; rows > maxChangeRows {
			c.endAt(address)
			return
		}
		if record.Expired(now) {
			continue
		}
		if !c.request.KeysOnly {
			record.Value = bytes.Clone(record.Value)
		}
		if !c.add(bytes.Clone(address), record) {
			return
		}
	}
}

// readChanged shows an expired record as it is. Only its sweep, on which all replicas agree, shows it as gone.
func (c *changesCall) readChanged(records *storage.Checkpoint, history feed.History, salted [][]byte) {
	rows := min(maxChangeRows, int(c.request.LimitBytes)/changeOverheadBytes+1)
	addresses := history.Lowest(c.filter, rows+1)
	if len(salted) > 0 {
		addresses = append(addresses, salted...)
		slices.SortFunc(addresses, bytes.Compare)
		addresses = slices.CompactFunc(addresses, bytes.Equal)
	}
	for i, address := range addresses {
		if i == rows {
			c.endAt(address)
			return
		}
		if record, _ := records.Get(address); !c.add(address, record) {
			return
		}
	}
}

// add puts a record on the page, or ends the page before it and reports false.
func (c *changesCall) add(address []byte, record storage.Record) bool {
	if c.request.KeysOnly {
		record.Value = nil
	}
	c.usedBytes += len(address) + len(record.Value) + changeOverheadBytes
	if c.usedBytes > min(int(c.request.LimitBytes), operation.MaxScanBytes) && len(c.response.Entries) > 0 {
		c.endAt(address)
		return false
	}
	c.response.Entries = append(c.response.Entries, &pb.Entry{Key: address, Value: record.Value, Version: record.Version, ExpireTime: int64(record.ExpireTime)})
	return true
}

func (c *changesCall) endAt(address []byte) {
	c.within.End, c.response.More = keyspace.Address(address), true
}

// addSalts marks the entries that are only the home's part of a counter.
func (c *changesCall) addSalts(state *fsm.State) {
	if c.response.AnySalted = len(c.saltedHomes(state)) > 0; c.response.AnySalted {
		for _, entry := range c.response.Entries {
			entry.Salt = state.SaltAt(keyspace.Address(entry.Key))
		}
	}
}
