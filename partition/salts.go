package partition

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// Salt describes a counter that is salted, or on its way to or from that.
type Salt struct {
	// Address is the counter's home.
	Address    keyspace.Address
	Stripes    int
	Generation uint64
	Phase      peerpb.SaltRecord_Phase
	ByOperator bool
	// Interrupted says that a call that needed the exact value ended the salt, which
	// holds salting off until RestUntil.
	Interrupted bool
	RestUntil   time.Time
}

func (r *Replica) salts() []Salt {
	var salts []Salt
	for _, record := range r.state.Load().Salts {
		salts = append(salts, Salt{
			Address: keyspace.Address(record.Address), Stripes: int(record.Stripes), Generation: record.Generation, Phase: record.Phase,
			ByOperator: record.ByOperator, Interrupted: record.RestUntil != 0, RestUntil: time.Unix(0, record.RestUntil),
		})
	}
	return salts
}

// Salts returns the salted counters of the partitions that this node leads.
func (h *Host) Salts() []Salt {
	var salts []Salt
	for _, r := range h.registry.all() {
		if r.Leading() {
			salts = append(salts, r.salts()...)
		}
	}
	return salts
}

// SaltNews receives when Salts may have changed. It has one reader.
func (h *Host) SaltNews() <-chan struct{} { return h.saltNews }
