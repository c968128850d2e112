package placement

import "github.com/heatsink-kv/heatsink/internal/keyspace"

// SaltedKey is a counter that has stripes, or has just had them.
type SaltedKey struct {
	// Address is the counter's own key, and not that of a stripe.
	Address    keyspace.Address
	Stripes    int
	State      SaltState
	ByOperator bool
}

// SaltState is how far the salting of a counter has got, named as kvctl shows it.
type SaltState string

// A counter is Resting for a while after a call that needed its exact value has unsalted it.
const (
	Salting   SaltState = "salting"
	Salted    SaltState = "salted"
	Unsalting SaltState = "unsalting"
	Resting   SaltState = "resting"
)

// IsStriped reports whether Adds go to the stripes, or soon will. It is false for nil.
func (s *SaltedKey) IsStriped() bool { return s != nil && (s.State == Salting || s.State == Salted) }
