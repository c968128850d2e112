package fsm

import (
	"errors"
	"slices"
	"strings"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/storage"
)

// maxFrontierWalk bounds how many keys are walked to find the present end of a sequence, which has
// grown since the planner saw it.
const maxFrontierWalk = 1 << 20

var (
	errNoGap = errors.New("there is no empty range ahead of the sequence")
	// A span between two neighbouring keys would catch no writes, and would slow scans there for good.
	errRewriting = errors.New("older keys lie just ahead, so the writes go over existing keys in order")
	// Only the next partition can tell whether older keys lie beyond this one's edge.
	errAtTheEdge = errors.New("the sequence is about to go on in the next partition")
	errNotEmpty  = errors.New("it holds keys already")
)

// Bucket makes a bucketed span out of an empty gap between keys. The view must hold all earlier
// entries. The gap is worked out only as the entry is applied, so no record has to move and no write
// is missed.
func (m *Machine) Bucket(bucket *peerpb.Bucket, view *storage.View) error {
	span := keyspace.Span{
		Range: m.Range.Intersect(keyspace.Range{Start: keyspace.Address(bucket.Start), End: keyspace.Address(bucket.End)}),
		Lanes: min(max(int(bucket.Lanes), 1), keyspace.MaxLanes), ShardBy: string(bucket.ShardBy), VersionFloor: m.Version,
	}
	if !m.Steady() {
		return errors.New("the partition is part of a merge")
	}
	var err error
	if len(bucket.Later) > 0 {
		span.Range, err = m.gapAhead(span.Range, m.sequenceOf(bucket), view)
	} else if existing := m.Spans.Within(span.Range); len(existing) > 0 {
		return sameLayout(existing, span)
	} else if _, found := firstOccupied(view, span.Range); found {
		err = errNotEmpty
	}
	if err != nil {
		return err
	}
	if span.Empty() {
		return errNoGap
	}
	m.Spans = m.Spans.With(span)
	m.Epoch++
	return nil
}

// sameLayout returns nil if existing spans already cover a range in the way that is wanted, so that
// the creation of a tenant can be repeated.
func sameLayout(existing keyspace.Spans, want keyspace.Span) error {
	covered := want.Start
	for _, s := range existing {
		if s.Start > covered || s.Lanes != want.Lanes || s.ShardBy != want.ShardBy {
			break
		}
		covered = s.End
	}
	if covered < want.End {
		return errors.New("it has another layout already")
	}
	return nil
}

func firstOccupied(view *storage.View, r keyspace.Range) (keyspace.Address, bool) {
	for address := range view.Records(r, false) {
		return keyspace.Address(address), true
	}
	for request := range view.Requests(storage.Request{Address: r.Start}, r.End) {
		return request.Address, true
	}
	for address := range view.Intents(r) {
		return address, true
	}
	return "", false
}

// sequence describes keys that are written in rising or falling order, so that they can be told from
// other keys that lie ahead of them. later is the most recent key that was seen.
type sequence struct {
	later   keyspace.Address
	falling bool
	// A key that is only a few steps past later shares its first nearBytes bytes.
	nearBytes int
	// since is a version from before the keys beyond later were written.
	since uint64
}

func (m *Machine) sequenceOf(bucket *peerpb.Bucket) sequence {
	earlier, later := keyspace.Address(bucket.Earlier), keyspace.Address(bucket.Later)
	shared := 0
	for shared < min(len(earlier), len(later)) && earlier[shared] == later[shared] {
		shared++
	}
	s := sequence{later: later, falling: later < earlier, nearBytes: min(max(shared-2, len(bucket.Start)+1), len(later))}
	if m.Range.Contains(earlier) { // other partitions' records differ from node to node
		record, _ := m.records.batch.Get(earlier)
		s.since = record.Version
	}
	return s
}

// resembles reports whether an address looks like one of the sequence. The same length counts too,
// since a carry in a counter changes many bytes at once.
func (s sequence) resembles(a keyspace.Address) bool {
	return len(a) == len(s.later) || s.isNear(a)
}

func (s sequence) isNear(a keyspace.Address) bool {
	return len(a) >= s.nearBytes && a[:s.nearBytes] == s.later[:s.nearBytes]
}

// isAboutToLeave reports whether the gap ends at the partition's edge, and that edge shares even more
// bytes with the sequence than isNear asks for.
func (s sequence) isAboutToLeave(gap, partition keyspace.Range) bool {
	end, edge := gap.End, partition.End
	if s.falling {
		end, edge = gap.Start, partition.Start
	}
	return end == edge && strings.HasPrefix(string(edge), string(s.later[:min(s.nearBytes+1, len(s.later))]))
}

// passOver shrinks the gap to exclude an address: from behind if it is of the sequence, and
// otherwise from ahead.
func (s sequence) passOver(gap *keyspace.Range, a keyspace.Address, member bool) {
	if member != s.falling {
		gap.Start = max(gap.Start, a.Next())
	} else {
		gap.End = min(gap.End, a)
	}
}

// gapAhead returns the empty range from the last key of the sequence to the next record, remembered
// request, intent or span.
func (s *State) gapAhead(gap keyspace.Range, seq sequence, view *storage.View) (keyspace.Range, error) {
	if !gap.Contains(seq.later) || s.Spans.Find(keyspace.Position{Address: seq.later}) != nil {
		return gap, errNoGap
	}
	seq.passOver(&gap, seq.later, true)
	if spans := s.Spans.Within(gap); len(spans) > 0 && seq.falling {
		gap.Start = spans[len(spans)-1].End
	} else if len(spans) > 0 {
		gap.End = spans[0].Start
	}
	if gap.Empty() {
		return gap, errNoGap
	}
	walked := 0
	for key, record := range view.Records(gap, seq.falling) {
		address := keyspace.Address(key)
		member := record.Version >= seq.since && seq.resembles(address)
		if !member && seq.isNear(address) {
			return gap, errRewriting
		}
		if seq.passOver(&gap, address, member); !member {
			break
		}
		if walked++; walked > maxFrontierWalk {
			return gap, errNoGap
		}
	}

	// A request is remembered where its key was, and an intent lies where its key will be. So both count
	// as records.
	var requested []keyspace.Address
	for address := range view.Intents(gap) {
		requested = append(requested, address)
	}
	for request := range view.Requests(storage.Request{Address: gap.Start}, gap.End) {
		if requested = append(requested, request.Address); len(requested) > maxFrontierWalk {
			return gap, errNoGap
		}
	}
	if slices.Sort(requested); seq.falling {
		slices.Reverse(requested)
	}
	for _, address := range requested {
		member := seq.resembles(address)
		if seq.passOver(&gap, address, member); !member {
			break
		}
	}
	if !gap.Empty() && seq.isAboutToLeave(gap, s.Range) {
		return gap, errAtTheEdge
	}
	return gap, nil
}
