package partition

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// A scan of more than shortScanItems runs beside the read loop, so that it does not hold up gets. A
// node runs only maxScans of those at once.
const (
	shortScanItems = 128
	maxScans       = 8
)

// indexOnly marks a request that asks only for a read index, as a follower or a backup does. Its
// result has the read index as its version, and the term as its number.
var indexOnly = new(peerpb.Op)

// catchUpOnly marks a read that is answered once the replica has applied a new read index.
var catchUpOnly = new(peerpb.Op)

// reader answers a replica's reads, as its leader or as a follower.
type reader struct {
	*core
	queue *queue
}

// run answers all waiting reads with one read index. A read joins only a round
// that begins after it has arrived. On a slow network, several rounds overlap.
func (r *reader) run() {
	defer r.queue.close()
	rounds := semaphore.NewWeighted(consensus.MaxInFlight)
	for {
		select {
		case <-r.ctx.Done():
			return
		case <-r.queue.ready:
		}
		if gap := r.group.Spacing(); gap == 0 {
			r.read(r.queue.takeAll())
		} else if rounds.Acquire(r.ctx, 1) == nil {
			requests := r.queue.takeAll()
			r.loops.Go(func() {
				defer rounds.Release(1)
				r.read(requests)
			})
			syncx.Sleep(r.ctx, gap)
		}
	}
}

func (r *reader) read(requests []request) {
	if len(requests) == 0 {
		return
	}
	term, leading := r.group.LeadingTerm()
	var index keyspace.Index
	answer := misrouted
	if leading {
		var confirmed bool
		if index, confirmed = r.group.Reads.LeaderIndex(term); confirmed {
			answer = &pb.Result{Version: uint64(index), Number: int64(term)}
		}
	}
	requests = slices.DeleteFunc(requests, func(q request) bool {
		if q.op == indexOnly {
			q.done(answer)
		}
		return q.op == indexOnly
	})
	switch {
	case len(requests) == 0:
	case leading && answer != misrouted && r.group.Reads.AwaitApplied(index):
		r.serve(requests)
	case !leading && r.group.Reads.CatchUp():
		r.followerReads.Add(uint64(len(requests)))
		r.serve(requests)
	default:
		answerAll(requests, misrouted)
	}
}

// catchUp reports whether the replica owns an address, and has applied all that was acknowledged
// before the call.
func (r *reader) catchUp(ctx context.Context, at keyspace.Address) bool {
	results := make(chan *pb.Result, 1)
	r.queue.submit(request{op: catchUpOnly, at: keyspace.Position{Address: at}, done: func(result *pb.Result) { results <- result }})
	select {
	case result := <-results:
		return result.Code == pb.Code_CODE_OK || result.Code == pb.Code_CODE_BUCKETED
	case <-ctx.Done():
		return false
	}
}

// applyAllCommitted waits, as a read on the leader does, until this replica has applied every
// entry that was committed before the call.
func (r *reader) applyAllCommitted(ctx context.Context) error {
	results := make(chan *pb.Result, 1)
	if refusal := r.queue.push(request{op: indexOnly, done: func(result *pb.Result) { results <- result }}); refusal != nil {
		return errors.New(refusal.Message)
	}
	select {
	case result := <-results:
		if result.Code != pb.Code_CODE_OK || !r.group.Reads.AwaitApplied(keyspace.Index(result.Version)) {
			return errNotLeader
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// serve reads from the store, which is known to be current.
func (r *reader) serve(requests []request) {
	r.viewMu.RLock()
	defer r.viewMu.RUnlock()
	state := r.state.Load()
	now := max(state.Time, r.config.now())
	// A hot key is read from the store once, however many wait for it.
	var hot, last struct {
		address keyspace.Address
		result  *pb.Result
	}
	var unsettled unsettledReads
	for _, q := range requests {
		switch refusal := refuseRead(state, q); {
		case refusal != nil:
			q.done(refusal)
		case q.op == catchUpOnly:
			q.done(notFound)
		case q.op.Scan != nil:
			r.startScan(q, state, now)
		case q.op.Step != nil:
			reading := q.reading(now)
			unsettled.answer(q, r.readStep(q.op, state, reading), reading)
		case r.txns.Intents.At(q.at.Address) != nil:
			reading := q.reading(now)
			record, stored := r.config.Store.Get(q.at.Address)
			record, alive := reading.See(record, stored, r.txns.Intents.At(q.at.Address))
			unsettled.answer(q, resultOf(record, alive, nil), reading)
		case keyspace.Lane(q.op.Lane).IsStripe():
			record, _ := r.config.Store.Get(q.at.Address)
			q.done(fsm.ReadStripe(record, q.op.Generation))
		case q.at.Address == hot.address:
			q.done(hot.result)
		case q.at.Address == last.address:
			hot = last
			q.done(hot.result)
		default:
			last.address, last.result = q.at.Address, r.get(state, q.at.Address, now)
			q.done(last.result)
		}
	}
	r.askDeciders(unsettled)
}

func refuseRead(state *fsm.State, q request) *pb.Result {
	switch {
	case !state.Range.Holds(q.at):
		return misrouted
	case state.Frozen != nil:
		return merging
	case len(state.Spans) > 0 && q.op.Step == nil && state.Spans.Find(q.at) != nil:
		return bucketed
	}
	return nil
}

var (
	notFound = new(pb.Result)
	bucketed = &pb.Result{Code: pb.Code_CODE_BUCKETED}
)

func (r *reader) get(state *fsm.State, address keyspace.Address, now storage.Timestamp) *pb.Result {
	record, found := r.config.Store.Get(address)
	return resultOf(record, found && !record.Expired(now), state.SaltAt(address))
}

func resultOf(record storage.Record, alive bool, salt *pb.Salt) *pb.Result {
	if !alive {
		return notFound
	}
	return &pb.Result{Found: true, Value: record.Value, Version: record.Version, ExpireTime: int64(record.ExpireTime), Salt: salt}
}

// startScan takes its view while the caller holds viewMu.
func (r *reader) startScan(q request, state *fsm.State, now storage.Timestamp) {
	view, reading := r.config.Store.View(), q.reading(now)
	if r.txns.Intents.Any() {
		reading.Held = r.txns.HeldWithin(operation.ScanRange(q.op))
	}
	if q.asked != nil { // it goes no further than the page whose intents it has asked about
		state = new(*state)
		state.Range = state.Range.Intersect(q.asked.within)
	}
	run := func() {
		result := fsm.Scan(view, q.op, state, reading)
		view.Close()
		var unsettled unsettledReads
		unsettled.answer(q, &pb.Result{Scan: result}, reading)
		r.askDeciders(unsettled)
	}
	if fsm.ScanLimit(q.op) <= shortScanItems || !r.scanSlots.TryAcquire(1) {
		run()
		return
	}
	r.loops.Go(func() {
		defer r.scanSlots.Release(1)
		run()
	})
}
