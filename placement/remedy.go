package placement

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// Remedy is a remedy that is in force for a Key, a Range or a Tenant.
type Remedy struct {
	Action Action
	Key    keyspace.Address
	Range  keyspace.Range
	Tenant keyspace.Tenant
	// A remedy ByOperator lasts until an operator ends it, and one ByReflex for as long as the heat does.
	// Any other ends one cool-down after the heat has gone.
	ByOperator, ByReflex bool
	// Ends is zero until the heat has gone.
	Ends time.Time
}
