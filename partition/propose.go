package partition

import (
	"context"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// An entry takes waiting writes until it has this many bytes.
	entryBytes = 512 << 10
	// What writers are held to while a follower or a split is behind.
	heldBytesPerSecond = 2 << 20
)

// applied is what an entry gave.
type applied struct {
	index keyspace.Index
	// results has one for each operation, on the leader only.
	results []pb.Result
	// refusal says why the entry's change was not made.
	refusal error
}

// proposeLoop keeps one entry of writes under way. Whatever arrives meanwhile makes
// up the next, so entries grow with the load.
func (r *Replica) proposeLoop() {
	defer r.writes.close()
	var pacer syncx.Pacer
	for {
		select {
		case <-r.ctx.Done():
			return
		case leading := <-r.group.LeaderChanges():
			if r.group.LeaderChanged(leading, r.proposeEmpty) {
				r.host.saltNews.Raise()
			}
		case <-r.writes.ready:
			if r.proposing.Acquire(r.ctx) {
				began := r.uptime()
				writes, bytes := r.proposeWrites()
				r.proposing.Release()
				if writes > 1 { // a lone writer has nobody to wait for
					time.Sleep(pacer.Rest(r.uptime() - began))
				}
				r.holdBack(bytes)
			}
		}
	}
}

func (r *Replica) proposeEmpty() error {
	_, err := r.propose(r.ctx, new(peerpb.Command))
	return err
}

func (r *Replica) proposeWrites() (writes int, bytes int64) {
	requests, bytes := r.writes.take(entryBytes)
	if len(requests) == 0 {
		return 0, 0
	}
	if !r.Leading() || !r.group.HasQuorum() {
		answerAll(requests, misrouted)
		return 0, 0
	}
	growth := r.newGrowthMeter()
	defer growth.settle()
	if requests = growth.admit(r.withoutGrowth(requests)); len(requests) == 0 {
		return 0, 0
	}
	defer r.noteRequestIDs(requests)
	ops := make([]*pb.Op, len(requests))
	for i, request := range requests {
		ops[i] = request.op
	}
	switch outcome, err := r.propose(r.host.whileDiskWorks(), new(peerpb.Command), ops...); {
	case consensus.NotProposed(err):
		answerAll(requests, misrouted)
	case err != nil || len(outcome.results) != len(requests):
		r.tallies.forget() // it may yet apply, unmeasured
		answerAll(requests, undecided)
	default:
		for i, request := range requests {
			request.done(&outcome.results[i])
		}
	}
	return len(requests), bytes
}

// propose appends a command, with any operations, and waits until it is applied.
func (r *Replica) propose(ctx context.Context, command *peerpb.Command, ops ...*pb.Op) (*applied, error) {
	rules, now := r.host.config.Version.Protocol(), r.host.config.Clock.Read()
	command.Version, command.Time = rules.Field(), now.Time.UnixNano()
	if rules >= version.RenewedRequests {
		command.ClockEpoch = uint32(now.Epoch)
	}
	data, err := encodeEntry(command, ops)
	if err != nil {
		return nil, err
	}
	result, err := r.group.Propose(ctx, data)
	outcome, _ := result.(*applied)
	return outcome, err
}

// holdBack slows writers down while the partition outgrows its split, or its log
// outgrows a follower that is taking a snapshot.
func (r *Replica) holdBack(bytes int64) {
	tuning := r.host.tuning.Load()
	s := r.survey.Load()
	behind := s != nil && s.middle != "" && s.sizeBytes > 2*tuning.SplitBytes && s == r.currentSurvey() && r.id != keyspace.SystemPartition
	if !behind && r.group.Log.Bytes() > heldLogLimitBytes(tuning)/2 {
		_, behind = r.group.Followers.HeldIndex()
	}
	if behind {
		syncx.Sleep(r.ctx, time.Duration(bytes)*time.Second/heldBytesPerSecond)
	}
}
