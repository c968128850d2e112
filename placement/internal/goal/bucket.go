package goal

import (
	"bytes"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

const (
	// The lanes are split apart and scattered before the sequence is bucketed, once it has been hot for
	// prepareLanesTime. They are empty then and cheap to move, whereas a sequence whose lanes still share
	// a partition is slower than it was without them.
	prepareLanesTime = 250 * time.Millisecond
	// A span stays for good, so a sequence must stay hot for hotSequenceTime before it gets one. It waits
	// for its lanes until it has been hot for maxLanesWait.
	hotSequenceTime, maxLanesWait = time.Second, 6 * time.Second
	// If a sequence goes on outside its new span, it is bucketed again after firstBucketWait, and
	// then after twice as long each time.
	firstBucketWait = 3 * time.Second
)

// bucketSequences hashes the empty range ahead of a hot sequence over lanes, because no split can
// share out keys that keep rising or falling.
type bucketSequences struct {
	idle
	// sequences holds, by prefix, the sequences that are or lately were hot outside any span.
	sequences map[keyspace.Address]*hotSequence
}

type hotSequence struct {
	hotSince, seenAt time.Time
	backoff
}

func newBucketSequences() *bucketSequences {
	return &bucketSequences{sequences: map[keyspace.Address]*hotSequence{}}
}

// unbucketed yields the hot sequences that lie outside any span, each with the partition that takes it.
func unbucketed(c *model.Cluster) iter.Seq2[hotspot.Sequence, *model.Partition] {
	return func(yield func(hotspot.Sequence, *model.Partition) bool) {
		for _, s := range c.Load.Sequences {
			p := c.Owner(s.Later)
			if s.Diagnosis == hotspot.Sequential && !s.Bucketed && p != nil && !p.IsSystem() && p.Spans.Find(keyspace.Position{Address: s.Later}) == nil && !yield(s, p) {
				return
			}
		}
	}
}

func (g *bucketSequences) Watch(c *model.Cluster) {
	for s := range unbucketed(c) {
		h := g.sequences[s.Prefix]
		if h == nil {
			h = new(hotSequence)
			g.sequences[s.Prefix] = h
		}
		// One report that misses the sequence does not restart the wait.
		if c.Since(h.seenAt) > 2*hotspot.ReportInterval {
			h.hotSince = c.Now
		}
		h.seenAt = c.Now
	}
	maps.DeleteFunc(g.sequences, func(_ keyspace.Address, h *hotSequence) bool { return c.Since(h.seenAt) > time.Minute })
}

func (g *bucketSequences) Act(c *model.Cluster, plan *model.Plan) {
	if c.Policy.IsOff(placement.Bucket) || len(c.Usable()) < 2 {
		return
	}
	for s, p := range unbucketed(c) {
		g.sequences[s.Prefix].bucket(c, plan, s, p)
	}
}

// futureLanes returns the lanes that a sequence will get.
func futureLanes(s hotspot.Sequence, p *model.Partition) laneSet {
	return laneSet{s.Prefix.Tenant(), 1, placement.LanesFor(len(p.Pool().Usable()))}
}

// needsLanes reports whether a sequence's lanes should be made ready for it. That is done only before
// the first attempt, because a job that rewrites keys in order looks like a sequence and is always refused.
func (h *hotSequence) needsLanes(c *model.Cluster, s hotspot.Sequence) bool {
	return h.wait == 0 && c.Since(h.hotSince) >= prepareLanesTime && c.Policy.IsOn(placement.Bucket) && !isOutOfSpans(c, s.Prefix.Tenant())
}

func (h *hotSequence) bucket(c *model.Cluster, plan *model.Plan, s hotspot.Sequence, p *model.Partition) {
	// Until the first attempt has had its chance, a move of the sequence, or of other load away from
	// it, would only have to be undone.
	if c.Policy.IsOn(placement.Bucket) && (h.wait == 0 || h.wait == firstBucketWait && h.left(c.Now) > 0) {
		defer plan.Freeze(p)
	}
	if c.Since(h.hotSince) < hotSequenceTime || h.left(c.Now) > 0 || !p.IsFree() {
		return
	}
	lanes := futureLanes(s, p)
	unready := slices.ContainsFunc(c.Overlapping(lanes.whole()), func(p *model.Partition) bool { return !p.IsFree() })
	if unready && h.needsLanes(c, s) && c.Since(h.hotSince) < maxLanesWait {
		return
	}
	step := p.NewStep(placement.Bucket)
	step.Diagnosis, step.Lanes = s.Diagnosis, lanes.count
	step.Within, step.Earlier, step.Later = s.Range(), s.Earlier, s.Later
	switch why := (reason.HotSequence{Sequence: describeSequence(s), Partition: p.ID, Lanes: step.Lanes}); {
	case !c.Policy.IsOn(placement.Bucket):
		plan.Propose(step, why)
	case isOutOfSpans(c, s.Prefix.Tenant()):
		h.backoff, why.Refusal = backoff{c.Now, maxBackoff}, outOfSpans
		plan.Decline(step, why)
	case plan.Start(p, step, why):
		h.try(c.Now, firstBucketWait)
	}
}

var outOfSpans = reason.OutOfSpans{Spans: keyspace.MaxSpans}

// isOutOfSpans also counts the spans that running steps are making.
func isOutOfSpans(c *model.Cluster, tenant keyspace.Tenant) bool {
	whole := keyspace.KeyRange(tenant, 0, nil, nil)
	starts, coming := map[keyspace.Address]bool{}, 0
	for _, p := range c.Overlapping(whole) {
		for _, span := range p.Spans.Within(whole) {
			starts[span.Start] = true
		}
		if step := p.Step(); step != nil && step.Action == placement.Bucket && step.Within.Overlaps(whole) {
			coming++
		}
	}
	return len(starts)+coming >= keyspace.MaxSpans
}

func describeSequence(s hotspot.Sequence) reason.Sequence {
	return reason.Sequence{Prefix: s.Prefix, Falling: s.Falling(), Traffic: s.Traffic, Share: reason.Share(s.Share)}
}

// busyLanes returns the lanes that take warm or hot sequences, or are about to, for scatterLanes.
func (g *bucketSequences) busyLanes(c *model.Cluster) (all []busyLanes) {
	for _, s := range c.Load.Sequences {
		if span := g.spanAhead(c, s); span != nil && s.Heat() >= c.Load.Hot/2 && !staysInOneLane(s, span) {
			all = append(all, busyLanes{
				laneSet: laneSet{s.Prefix.Tenant(), 1, span.Lanes}, diagnosis: hotspot.Sequential, hot: s.Heat() > c.Load.Hot, load: reason.Lanes{Prefix: s.Prefix},
			})
		}
	}
	for s, p := range unbucketed(c) {
		if g.sequences[s.Prefix].needsLanes(c, s) {
			all = append(all, busyLanes{laneSet: futureLanes(s, p), diagnosis: hotspot.Sequential, hot: true, load: reason.Lanes{Prefix: s.Prefix}})
		}
	}
	return all
}

// staysInOneLane reports whether a span's shard-by setting hashes a whole sequence to one lane.
func staysInOneLane(s hotspot.Sequence, span *keyspace.Span) bool {
	_, _, stem := s.Stem.Decode()
	return span.ShardBy != "" && bytes.Contains(stem, []byte(span.ShardBy))
}

// spanAhead returns the span that a sequence is in or is just entering, or nil.
func (g *bucketSequences) spanAhead(c *model.Cluster, s hotspot.Sequence) *keyspace.Span {
	p := c.Owner(s.Later)
	if p == nil {
		return nil
	}
	if h := g.sequences[s.Prefix]; !s.Bucketed && h != nil && c.Since(h.triedAt) < placement.SettleTime {
		if spans := p.Spans.Within(keyspace.Range{Start: s.Stem, End: s.Stem + "\xff"}); len(spans) > 0 {
			return &spans[0]
		}
	}
	return p.Spans.Find(keyspace.Position{Address: s.Later})
}

func (g *bucketSequences) Explain(c *model.Cluster, key keyspace.Address) string {
	for _, s := range c.Load.Sequences {
		if s.Heat() <= c.Load.Hot/2 || !s.Range().Contains(inLane(key, 0)) {
			continue
		}
		seen, h := describeSequence(s), g.sequences[s.Prefix]
		switch {
		case s.Bucketed:
			return reason.Sprintf("%s They are hashed over lanes (bucket).", seen)
		case s.Diagnosis == "":
			return reason.Sprintf("%s That is not hot: the threshold is %s a second.", seen, c.Load.Hot)
		case !c.Policy.IsOn(placement.Bucket):
			return reason.Sprintf("%s They are not bucketed, because %s.", seen, c.Policy.Setting(placement.Bucket))
		case len(c.Usable()) < 2:
			return reason.Sprintf("%s They are not bucketed, because there is no other node to take a part.", seen)
		case isOutOfSpans(c, s.Prefix.Tenant()):
			return reason.Sprintf("%s They are not bucketed, because %s.", seen, outOfSpans)
		case h != nil && h.left(c.Now) > 0 && c.Since(h.triedAt) > placement.SettleTime:
			return reason.Sprintf("%s The last attempt to bucket them did not catch them, as the events show, and the next is in %s.", seen, h.left(c.Now))
		}
		return reason.Sprintf("%s They are about to be bucketed.", seen)
	}
	return ""
}
