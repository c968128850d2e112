package partition

import (
	"math"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// indexOnly marks a request that stands for a follower's reads. Its result has the
// read index as its version, and the term as its number.
var indexOnly = new(pb.Op)

// readLoop answers all waiting reads with one read index. A read joins only a round
// that begins after it has arrived.
func (r *Replica) readLoop() {
	defer r.reads.close()
	for {
		select {
		case <-r.ctx.Done():
			return
		case <-r.reads.ready:
		}
		if requests, _ := r.reads.take(math.MaxInt64); len(requests) > 0 {
			r.read(requests)
		}
	}
}

func (r *Replica) read(requests []request) {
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
		r.host.followerReads.Add(uint64(len(requests)))
		r.serve(requests)
	default:
		answerAll(requests, misrouted)
	}
}

// serve reads from the store, which is known to be current.
func (r *Replica) serve(requests []request) {
	r.viewMu.RLock()
	defer r.viewMu.RUnlock()
	state := r.state.Load()
	now := max(state.Time, r.host.now())
	// A hot key is read from the store once, however many wait for it.
	var hot, last struct {
		address keyspace.Address
		result  *pb.Result
	}
	for _, q := range requests {
		switch refusal := refuseRead(state, q.at); {
		case refusal != nil:
			q.done(refusal)
		case q.op.Scan != nil:
			r.startScan(q, state, now)
		case keyspace.Lane(q.op.Lane).IsStripe():
			record, _ := r.host.config.Store.Get(q.at.Address)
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
}

func refuseRead(state *fsm.State, at keyspace.Position) *pb.Result {
	switch {
	case !state.Range.Holds(at):
		return misrouted
	case state.Frozen != nil:
		return merging
	case len(state.Spans) > 0 && state.Spans.Find(at) != nil:
		return bucketed
	}
	return nil
}

var (
	notFound = new(pb.Result)
	bucketed = &pb.Result{Code: pb.Code_CODE_BUCKETED}
)

func (r *Replica) get(state *fsm.State, address keyspace.Address, now storage.Timestamp) *pb.Result {
	record, found := r.host.config.Store.Get(address)
	if !found || record.Expired(now) {
		return notFound
	}
	return &pb.Result{Found: true, Value: record.Value, Version: record.Version, ExpireTime: int64(record.ExpireTime), Salt: state.SaltAt(address)}
}
