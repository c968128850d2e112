package redissource

import (
	"cmp"
	"maps"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/operation"
)

// Reason says why keys were not read. It is the name of their type, or one of the constants.
type Reason string

// The reasons that are not types.
const (
	EmptyKey    Reason = "empty key"
	LongKey     Reason = "key over 4 KiB"
	LargeValue  Reason = "value over 1 MiB"
	ChangedType Reason = "changed its type"
	// OtherType stands for any further types, once there are maxReasons.
	OtherType Reason = "other type"
)

const maxReasons, maxExamples = 64, 3

// Left counts the keys that were not read for one reason.
type Left struct {
	Reason Reason
	Keys   uint64
	// Examples are the first few of them, cut to the longest that a key may be.
	Examples []string
}

// Left returns what Records has passed over so far, in the order of the reasons.
func (s *Source) Left() []*Left {
	return slices.SortedFunc(maps.Values(s.left), func(a, b *Left) int { return cmp.Compare(a.Reason, b.Reason) })
}

func (s *Source) leave(key string, reason Reason) {
	if s.left[reason] == nil && len(s.left) >= maxReasons {
		reason = OtherType
	}
	left := cmp.Or(s.left[reason], &Left{Reason: reason})
	s.left[reason] = left
	if left.Keys++; left.Keys <= maxExamples {
		left.Examples = append(left.Examples, key[:min(len(key), operation.MaxKeyBytes)])
	}
}
