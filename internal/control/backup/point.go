package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// A backup point is made in three rounds, each sent to all nodes at once: find the leaders, pause
// their partitions and take a checkpoint of each, and check that none has changed. Package
// partition/internal/checkpoint says why that gives one moment. The timers here only decide when to
// try again.

const (
	// pointTimeout bounds all attempts to make a backup point together, and attemptTimeout bounds each
	// one.
	pointTimeout   = 30 * time.Second
	attemptTimeout = 5 * time.Second
	minBackoff     = 100 * time.Millisecond
)

// point is a backup point: the data of some ranges as of one moment.
type point struct {
	// The checkpoints are in order, and each address of the ranges is in exactly one of them.
	checkpoints []checkpoint
	time        time.Time
	release     func()
}

// checkpoint is one partition's share of a backup point.
type checkpoint struct {
	keyspace.Descriptor
	state  *peerpb.ReplicaState
	holder *holder
}

func checkpointsOf(h *holder, reply *peerpb.CheckpointReply) []checkpoint {
	return slicex.Map(reply.GetStates(), func(state *peerpb.ReplicaState) checkpoint {
		return checkpoint{keyspace.DescriptorFrom(state.GetPartition()), state, h}
	})
}

func byStart(a, b checkpoint) int { return cmp.Compare(a.Range.Start, b.Range.Start) }

// checkTiling sorts checkpoints, and returns an error unless exactly one of them owns each address of
// a range.
func checkTiling(checkpoints []checkpoint, within keyspace.Range) error {
	slices.SortFunc(checkpoints, byStart)
	covered := within.Start
	for i, p := range checkpoints {
		if i > 0 && p.Range.Start < covered {
			return fmt.Errorf("partitions %d and %d overlap, as they do around a split, a merge or an election", checkpoints[i-1].ID, p.ID)
		}
		if p.Range.Start > covered {
			within.End = p.Range.Start
			break
		}
		covered = p.Range.End
	}
	if covered < within.End {
		return fmt.Errorf("no leader was found for %s", keyspace.Range{Start: covered, End: within.End})
	}
	return nil
}

// checkTilings is checkTiling for each of several ranges.
func checkTilings(checkpoints []checkpoint, ranges []keyspace.Range) error {
	for _, within := range ranges {
		if err := checkTiling(slicex.Filter(checkpoints, func(p checkpoint) bool { return p.Range.Overlaps(within) }), within); err != nil {
			return err
		}
	}
	return nil
}

// pointMaker makes backup points of some ranges. The partitions between the ranges take no part.
type pointMaker struct {
	// The ranges are in order, and do not overlap.
	ranges []keyspace.Range
	nodes  func() []keyspace.NodeID
	open   func(context.Context, keyspace.NodeID) (*holder, error)
}

// create tries until it has made a backup point. The point lasts until it is released or the context
// ends.
func (m pointMaker) create(ctx context.Context) (*point, error) {
	for began := time.Now(); ; {
		made, paused, err := m.attempt(ctx)
		if err == nil {
			return made, nil
		}
		// Between attempts, writers get at least twice as long as they were paused. The jitter separates two
		// backups that keep each other waiting.
		backoff := max(minBackoff, 2*paused)
		if time.Since(began) > pointTimeout || !syncx.Sleep(ctx, backoff+rand.N(backoff)) {
			return nil, fmt.Errorf("the partitions could not be pinned at one moment: %w", err)
		}
	}
}

func (m pointMaker) attempt(ctx context.Context) (_ *point, paused time.Duration, err error) {
	ctx, release := context.WithCancel(ctx)
	defer func() {
		if err != nil {
			release()
		}
	}()
	limit := time.AfterFunc(attemptTimeout, release)
	holders, err := m.findLeaders(ctx)
	if err != nil {
		limit.Stop()
		return nil, 0, err
	}
	began := time.Now()
	made, err := m.pauseAndCheck(holders, release)
	if !limit.Stop() {
		err = errors.New("a node did not answer in time")
	}
	return made, time.Since(began), err
}

// findLeaders returns the holders of all ranges. A holder takes one range, so a node may be there twice.
// A partition can be paused only once, so the search for a range begins after those already found.
func (m pointMaker) findLeaders(ctx context.Context) (holders []*holder, err error) {
	var checkpoints []checkpoint
	for _, rest := range m.ranges {
		if n := len(checkpoints); n > 0 {
			rest.Start = max(rest.Start, checkpoints[n-1].Range.End)
		}
		if rest.Empty() {
			continue
		}
		leaders, found, err := m.findLeadersOf(ctx, rest)
		if err != nil {
			return nil, err
		}
		holders, checkpoints = append(holders, leaders...), append(checkpoints, found...)
	}
	return holders, checkTilings(checkpoints, m.ranges)
}

// findLeadersOf returns the nodes that lead a range, and their partitions in order. It returns as soon
// as they cover the whole range, so that a slow node that leads nothing causes no delay.
func (m pointMaker) findLeadersOf(ctx context.Context, within keyspace.Range) ([]*holder, []checkpoint, error) {
	type finding struct {
		holder      *holder
		checkpoints []checkpoint
		err         error
	}
	nodes := m.nodes()
	findings := make(chan finding, len(nodes))
	for _, node := range nodes {
		go func() { // ends with the attempt
			h, err := m.open(ctx, node)
			if err != nil {
				findings <- finding{err: onNode(node, err)}
				return
			}
			reply, err := h.ask(&peerpb.CheckpointRequest{Step: peerpb.CheckpointRequest_STEP_FIND, Start: []byte(within.Start), End: []byte(within.End)})
			findings <- finding{h, checkpointsOf(h, reply), err}
		}()
	}
	var holders []*holder
	var checkpoints []checkpoint
	var failure error
	for range nodes {
		found := <-findings
		if failure = cmp.Or(failure, found.err); len(found.checkpoints) == 0 {
			continue
		}
		if holders, checkpoints = append(holders, found.holder), append(checkpoints, found.checkpoints...); checkTiling(checkpoints, within) == nil {
			return holders, checkpoints, nil
		}
	}
	if failure != nil {
		return nil, nil, fmt.Errorf("%w (%w)", checkTiling(checkpoints, within), failure)
	}
	return nil, nil, checkTiling(checkpoints, within)
}

func (m pointMaker) pauseAndCheck(holders []*holder, release func()) (*point, error) {
	replies, err := askAll(holders, peerpb.CheckpointRequest_STEP_PAUSE, release)
	if err != nil {
		return nil, err
	}
	made := &point{release: release}
	var latest int64
	for i, reply := range replies {
		made.checkpoints, latest = append(made.checkpoints, checkpointsOf(holders[i], reply)...), max(latest, reply.GetTime())
	}
	made.time = time.Unix(0, latest)
	slices.SortFunc(made.checkpoints, byStart)
	if err := checkTilings(made.checkpoints, m.ranges); err != nil {
		return nil, err
	}
	// No check may be sent until every checkpoint has been taken.
	_, err = askAll(holders, peerpb.CheckpointRequest_STEP_CHECK, release)
	return made, err
}

// askAll sends one step to all holders concurrently. It releases them all as soon as one fails, so
// that writes go on.
func askAll(holders []*holder, step peerpb.CheckpointRequest_Step, release func()) ([]*peerpb.CheckpointReply, error) {
	replies := make([]*peerpb.CheckpointReply, len(holders))
	var asking sync.WaitGroup
	var failing sync.Once
	var failure error
	for i, h := range holders {
		asking.Go(func() {
			var err error
			if replies[i], err = h.ask(&peerpb.CheckpointRequest{Step: step}); err != nil {
				failing.Do(func() { failure = err })
				release()
			}
		})
	}
	asking.Wait()
	return replies, failure
}
