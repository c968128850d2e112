package goal

import (
	"strings"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
)

// loadProfile says where in a partition its load falls, as far as that matters for a split. It
// leaves out the reads of spread keys.
func loadProfile(c *model.Cluster, p *model.Partition) []hotspot.Slice {
	profile := c.Load.Profile(p.Descriptor)
	for i, s := range profile {
		if key := c.Load.Key(s.Start); c.IsSpread(key) {
			profile[i].Heat, profile[i].Absent, profile[i].Swept = min(s.Heat, key.Recent.WriteHeat()), 0, 0
		}
	}
	return joinSequences(c.Load.Sequences, profile)
}

// joinSequences makes one slice of the load on each sequence's newest keys. That load moves on, so a
// split key within it would divide it only for a moment.
func joinSequences(sequences []hotspot.Sequence, profile []hotspot.Slice) []hotspot.Slice {
	if len(sequences) == 0 {
		return profile
	}
	var (
		joined []hotspot.Slice
		last   keyspace.Address
	)
	for _, slice := range profile {
		s, lane := sequenceAt(sequences, slice.Start), slice.Start.Lane()
		if s == nil {
			joined, last = append(joined, slice), ""
			continue
		}
		stem, prefix := inLane(s.Stem, lane), inLane(s.Prefix, lane)
		if stem == last {
			joined[len(joined)-1].Add(slice)
			continue
		}
		// The prefix is the better split key, because the sequence never crosses it.
		if slice.Start, last = stem, stem; len(joined) == 0 || joined[len(joined)-1].Start < prefix {
			slice.Start, slice.Crossing = prefix, 0
		}
		joined = append(joined, slice)
	}
	return joined
}

// takesSequence reports whether most of a partition's load is on the newest keys of sequences.
func takesSequence(c *model.Cluster, p *model.Partition) bool {
	var all, moving hotspot.Heat
	for _, slice := range c.Load.Profile(p.Descriptor) {
		if all += slice.Heat; sequenceAt(c.Load.Sequences, slice.Start) != nil {
			moving += slice.Heat
		}
	}
	return moving > all/2
}

// sequenceAt returns the sequence whose newest keys lie around an address, or nil.
func sequenceAt(sequences []hotspot.Sequence, address keyspace.Address) *hotspot.Sequence {
	lane := address.Lane()
	if lane.IsStripe() || !address.Whole() {
		return nil
	}
	key := string(inLane(address, 0))
	for i, s := range sequences {
		if s.Bucketed == (lane != 0) && strings.HasPrefix(key, string(s.Stem)) {
			return &sequences[i]
		}
	}
	return nil
}

func inLane(address keyspace.Address, lane keyspace.Lane) keyspace.Address {
	tenant, _, key := address.Decode()
	return keyspace.Encode(tenant, lane, key)
}
