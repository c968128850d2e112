package partition

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/version"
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
		case leading := <-r.raft().LeaderCh():
			r.progress.ring()
			if leading {
				r.takeOffice()
			}
		case <-r.writes.ready:
			if r.proposing.acquire(r.ctx) {
				began := r.uptime()
				writes, bytes := r.proposeWrites()
				r.proposing.release()
				if writes > 1 { // a lone writer has nobody to wait for
					time.Sleep(pacer.Rest(r.uptime() - began))
				}
				r.holdBack(bytes)
			}
		}
	}
}

// takeOffice applies an entry of the new term, which reads wait for: raft's own
// first entry never reaches the state machine.
func (r *Replica) takeOffice() {
	var err error
	poll(r.ctx, func() bool { // a transfer of an earlier term may not have ended yet
		_, err = r.propose(r.ctx, new(peerpb.Command))
		return !errors.Is(err, raft.ErrLeadershipTransferInProgress)
	})
	if err == nil {
		r.logger.Debug("leading", "term", r.term())
		r.announce()
		r.host.saltNews.raise()
	}
}

func (r *Replica) proposeWrites() (writes int, bytes int64) {
	requests, bytes := r.writes.take(entryBytes)
	if len(requests) == 0 {
		return 0, 0
	}
	if !r.Leading() || !r.hasQuorum() {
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
	case notProposed(err):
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
	var future raft.ApplyFuture
	err = r.outcome(ctx, func() raft.Future {
		future = r.raft().Apply(data, 0)
		return future
	})
	if err != nil {
		return nil, err
	}
	outcome, _ := future.Response().(*applied)
	return outcome, nil
}

// holdBack slows writers down while the partition outgrows its split, or its log
// outgrows a follower that is taking a snapshot.
func (r *Replica) holdBack(bytes int64) {
	tuning := r.host.tuning.Load()
	s := r.survey.Load()
	behind := s != nil && s.middle != "" && s.sizeBytes > 2*tuning.SplitBytes && s == r.currentSurvey() && r.id != keyspace.SystemPartition
	if !behind && r.log.Bytes() > heldLogLimitBytes(tuning)/2 {
		_, behind = r.heldIndex()
	}
	if behind {
		syncx.Sleep(r.ctx, time.Duration(bytes)*time.Second/heldBytesPerSecond)
	}
}
