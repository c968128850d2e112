package placement

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

const (
	// A span stays for good, so a sequence must stay hot for longer than a key.
	sequenceTime = time.Second
	// A sequence that goes on in lane 0 is tried again after firstBucketWait, and then
	// after twice as long each time.
	firstBucketWait = 3 * time.Second
	leastLanes      = 6
)

// LanesFor returns the lanes of a new span in a cluster of so many nodes: a multiple
// of them, so that they divide evenly, with room for a small cluster to grow.
func LanesFor(nodes int) int {
	nodes = max(nodes, 1)
	return min((leastLanes+nodes-1)/nodes*nodes, keyspace.MaxLanes)
}

// sequenceMemory is about a sequence that is, or lately was, hot in lane 0.
type sequenceMemory struct {
	hotSince, seenAt time.Time
	attempts
}

func (c *pass) bucketSequences() {
	for _, s := range c.Load.Sequences {
		if s.Diagnosis != hotspot.Sequential || s.Bucketed {
			continue
		}
		m := c.memory.sequences[s.Prefix]
		if m == nil {
			m = new(sequenceMemory)
			c.memory.sequences[s.Prefix] = m
		}
		// One report that misses the sequence does not start the count again.
		if c.since(m.seenAt) > 2*hotspot.ReportInterval {
			m.hotSince = c.Now
		}
		m.seenAt = c.Now
		if p := c.owner(s.Later); p != nil && !p.isSystem() {
			c.bucket(s, m, p)
		}
	}
	maps.DeleteFunc(c.memory.sequences, func(_ keyspace.Address, m *sequenceMemory) bool { return c.since(m.seenAt) > time.Minute })
}

func (c *pass) bucket(s hotspot.Sequence, m *sequenceMemory, p *part) {
	if c.policy.mode(Bucket) == Off || len(c.usable) < 2 || p.Spans.Find(keyspace.Position{Address: s.Later}) != nil {
		return
	}
	// Moving the sequence about, or other load away from it, would only have to be undone.
	if c.policy.mode(Bucket) == On && (m.wait == 0 || m.wait == firstBucketWait && m.left(c.Now) > 0) {
		defer c.holdStill(p)
	}
	if c.since(m.hotSince) < sequenceTime || m.left(c.Now) > 0 || !p.isFree() {
		return
	}
	step := p.newStep(Bucket)
	step.Diagnosis, step.Lanes = s.Diagnosis, LanesFor(len(p.pool.usable))
	step.Within, step.Earlier, step.Later = s.Range(), s.Earlier, s.Later
	why := fmt.Sprintf("%s Each lands in partition %d wherever that is split, so the empty range ahead of them is hashed over %d lanes, which scans merge. Older keys stay where they are.",
		c.describeSequence(s), p.ID, step.Lanes)
	switch {
	case c.policy.mode(Bucket) == Observe:
		c.propose(step, why)
	case c.isOutOfSpans(s):
		m.attempts = attempts{c.Now, longestWait}
		step.Reason = reason.Verbatim(fmt.Sprintf("%s They are not bucketed, because %s. One leader applies them, many at a time.", c.describeSequence(s), outOfSpans))
		c.plan.Declined = append(c.plan.Declined, step)
	case c.start(p, step, "%s", why):
		m.try(c.Now, firstBucketWait)
	}
}

var outOfSpans = fmt.Sprintf("the tenant has %s bucketed spans already, which is the limit", humanize.Comma(keyspace.MaxSpans))

// isOutOfSpans counts the spans that running steps are making, too.
func (c *pass) isOutOfSpans(s hotspot.Sequence) bool {
	whole := keyspace.KeyRange(s.Prefix.Tenant(), 0, nil, nil)
	starts, coming := map[keyspace.Address]bool{}, 0
	for _, p := range c.overlapping(whole) {
		for _, span := range p.Spans.Within(whole) {
			starts[span.Start] = true
		}
		if p.step != nil && p.step.Action == Bucket && p.step.Within.Overlaps(whole) {
			coming++
		}
	}
	return len(starts)+coming >= keyspace.MaxSpans
}

func (c *pass) describeSequence(s hotspot.Sequence) string {
	direction := "rising"
	if s.Falling() {
		direction = "falling"
	}
	return fmt.Sprintf("New keys under %s keep %s, with %s, %s of all operations.", brief(s.Prefix), direction, describe(s.Traffic), percent(s.Share))
}

// joinSequences makes one slice of the load at each sequence's frontier. It moves on,
// so a boundary there would divide it only for a moment.
func (c *pass) joinSequences(profile []hotspot.Slice) []hotspot.Slice {
	if len(c.Load.Sequences) == 0 {
		return profile
	}
	var (
		joined []hotspot.Slice
		last   keyspace.Address
	)
	for _, slice := range profile {
		s, lane := c.sequenceAt(slice.Start), slice.Start.Lane()
		if s == nil {
			joined, last = append(joined, slice), ""
			continue
		}
		stem, prefix := inLane(s.Stem, lane), inLane(s.Prefix, lane)
		if stem == last {
			joined[len(joined)-1].Add(slice)
			continue
		}
		// The prefix is a boundary that the sequence never crosses.
		if slice.Start, last = stem, stem; len(joined) == 0 || joined[len(joined)-1].Start < prefix {
			slice.Start, slice.Crossing = prefix, 0
		}
		joined = append(joined, slice)
	}
	return joined
}

// takesSequence reports whether most of a partition's load is at the frontier of sequences.
func (c *pass) takesSequence(p *part) bool {
	var all, moving hotspot.Heat
	for _, slice := range c.Load.Profile(p.Descriptor) {
		if all += slice.Heat; c.sequenceAt(slice.Start) != nil {
			moving += slice.Heat
		}
	}
	return moving > all/2
}

// sequenceAt returns the sequence whose recent keys lie around an address, or nil.
func (c *pass) sequenceAt(address keyspace.Address) *hotspot.Sequence {
	lane := address.Lane()
	if lane.IsStripe() || !address.Whole() {
		return nil
	}
	key := string(inLane(address, 0))
	for i, s := range c.Load.Sequences {
		if s.Bucketed == (lane != 0) && strings.HasPrefix(key, string(s.Stem)) {
			return &c.Load.Sequences[i]
		}
	}
	return nil
}

func inLane(address keyspace.Address, lane keyspace.Lane) keyspace.Address {
	tenant, _, key := address.Decode()
	return keyspace.Encode(tenant, lane, key)
}

// explainSequence is empty unless the key lies under the prefix of a busy sequence.
func (c *pass) explainSequence(address keyspace.Address) string {
	for _, s := range c.Load.Sequences {
		if s.Heat() <= c.Load.Hot/2 || !s.Range().Contains(inLane(address, 0)) {
			continue
		}
		seen, m := c.describeSequence(s), c.memory.sequences[s.Prefix]
		switch {
		case s.Bucketed:
			return seen + " They are hashed over lanes (bucket)."
		case s.Diagnosis == "":
			return fmt.Sprintf("%s That is not hot, which takes %s a second.", seen, number(float64(c.Load.Hot)))
		case c.policy.mode(Bucket) != On:
			return fmt.Sprintf("%s They are not bucketed, because %s.", seen, c.policy.setting(Bucket))
		case len(c.usable) < 2:
			return seen + " They are not bucketed, because there is no other node to take a part."
		case c.isOutOfSpans(s):
			return fmt.Sprintf("%s They are not bucketed, because %s.", seen, outOfSpans)
		case m != nil && m.left(c.Now) > 0 && c.since(m.triedAt) > SettleTime:
			return fmt.Sprintf("%s The last attempt to bucket them did not catch them, as the events show, and the next is in %s.", seen, span(m.left(c.Now)))
		}
		return seen + " They are about to be bucketed."
	}
	return ""
}
