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
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// A cut is made in three rounds, each to all nodes at once: find the leaders, pause and pin
// their partitions, and check that none has changed. Package checkpoint says why that gives one
// moment. The timers here only decide when to try again.

const (
	// cutPatience is how long attempts go on, and attemptLimit how long one may take.
	cutPatience  = 30 * time.Second
	attemptLimit = 5 * time.Second
	leastRest    = 100 * time.Millisecond
)

// cut is a range as of one moment.
type cut struct {
	// pins own the range between them, each address once, and are in order.
	pins    []pin
	time    time.Time
	release func()
}

// pin is one partition of a cut.
type pin struct {
	keyspace.Descriptor
	state  *peerpb.ReplicaState
	holder *holder
}

func pinsOf(h *holder, reply *peerpb.PinReply) []pin {
	var pins []pin
	for _, state := range reply.GetStates() {
		pins = append(pins, pin{keyspace.DescriptorFrom(state.GetPartition()), state, h})
	}
	return pins
}

// tile sorts pins, and returns an error unless just one of them owns each address of a range.
func tile(pins []pin, within keyspace.Range) error {
	slices.SortFunc(pins, func(a, b pin) int { return cmp.Compare(a.Range.Start, b.Range.Start) })
	covered := within.Start
	for i, p := range pins {
		if i > 0 && p.Range.Start < covered {
			return fmt.Errorf("partitions %d and %d overlap, as they do around a split, a merge or an election", pins[i-1].ID, p.ID)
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

// cutter makes cuts of one range.
type cutter struct {
	within keyspace.Range
	nodes  func() []keyspace.NodeID
	open   func(context.Context, keyspace.NodeID) (*holder, error)
}

// cut tries until it has one, which lasts until it is released or the context ends.
func (c cutter) cut(ctx context.Context) (*cut, error) {
	for began := time.Now(); ; {
		made, paused, err := c.attempt(ctx)
		if err == nil {
			return made, nil
		}
		// Writers get at least twice the time that was taken from them. The jitter parts two
		// backups that keep each other waiting.
		rest := max(leastRest, 2*paused)
		if time.Since(began) > cutPatience || !syncx.Sleep(ctx, rest+rand.N(rest)) {
			return nil, fmt.Errorf("the partitions could not be pinned at one moment: %w", err)
		}
	}
}

func (c cutter) attempt(ctx context.Context) (_ *cut, paused time.Duration, err error) {
	ctx, release := context.WithCancel(ctx)
	defer func() {
		if err != nil {
			release()
		}
	}()
	limit := time.AfterFunc(attemptLimit, release)
	holders, err := c.findLeaders(ctx)
	if err != nil {
		limit.Stop()
		return nil, 0, err
	}
	began := time.Now()
	made, err := c.pinAndCheck(holders, release)
	if !limit.Stop() {
		err = errors.New("a node did not answer in time")
	}
	return made, time.Since(began), err
}

// findLeaders returns as soon as it has one for the whole range, so that a slow node that
// leads nothing holds nothing up.
func (c cutter) findLeaders(ctx context.Context) ([]*holder, error) {
	type finding struct {
		holder *holder
		pins   []pin
		err    error
	}
	nodes := c.nodes()
	findings := make(chan finding, len(nodes))
	for _, node := range nodes {
		go func() { // ends with the attempt
			h, err := c.open(ctx, node)
			if err != nil {
				findings <- finding{err: onNode(node, err)}
				return
			}
			reply, err := h.ask(&peerpb.PinRequest{Step: peerpb.PinRequest_STEP_FIND, Start: []byte(c.within.Start), End: []byte(c.within.End)})
			findings <- finding{h, pinsOf(h, reply), err}
		}()
	}
	var holders []*holder
	var pins []pin
	var failure error
	for range nodes {
		found := <-findings
		if failure = cmp.Or(failure, found.err); len(found.pins) == 0 {
			continue
		}
		if holders, pins = append(holders, found.holder), append(pins, found.pins...); tile(pins, c.within) == nil {
			return holders, nil
		}
	}
	if failure != nil {
		return nil, fmt.Errorf("%w (%w)", tile(pins, c.within), failure)
	}
	return nil, tile(pins, c.within)
}

func (c cutter) pinAndCheck(holders []*holder, release func()) (*cut, error) {
	replies, err := askAll(holders, peerpb.PinRequest_STEP_PAUSE, release)
	if err != nil {
		return nil, err
	}
	made := &cut{release: release}
	var latest int64
	for i, reply := range replies {
		made.pins, latest = append(made.pins, pinsOf(holders[i], reply)...), max(latest, reply.GetTime())
	}
	made.time = time.Unix(0, latest)
	if err := tile(made.pins, c.within); err != nil {
		return nil, err
	}
	// No check may be sent until every pin has been made.
	_, err = askAll(holders, peerpb.PinRequest_STEP_CHECK, release)
	return made, err
}

// askAll releases all holders as soon as one fails, so that writes go on.
func askAll(holders []*holder, step peerpb.PinRequest_Step, release func()) ([]*peerpb.PinReply, error) {
	replies := make([]*peerpb.PinReply, len(holders))
	var asking sync.WaitGroup
	var failing sync.Once
	var failure error
	for i, h := range holders {
		asking.Go(func() {
			var err error
			if replies[i], err = h.ask(&peerpb.PinRequest{Step: step}); err != nil {
				failing.Do(func() { failure = err })
				release()
			}
		})
	}
	asking.Wait()
	return replies, failure
}
