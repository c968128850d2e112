package fsm

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/storage"
)

// A partition's time is the latest that an entry has carried. It goes back only when an operator
// resets the cluster's clock, which begins a new epoch.

// tellTime takes the time of an entry.
func (m *Machine) tellTime(at storage.Timestamp, epoch clock.Epoch) {
	const minute = storage.Timestamp(time.Minute)
	switch {
	case epoch > m.ClockEpoch:
		m.Time, m.ClockEpoch = at, epoch
		m.rewind()
	case epoch == m.ClockEpoch && at > m.Time:
		if at/minute != m.Time/minute {
			m.retries.Age(at)
		}
		m.Time = at
	}
}

// joinTime takes the time of a neighbour whose salts and retry table have been absorbed.
func (m *Machine) joinTime(right State) {
	if right.ClockEpoch == m.ClockEpoch {
		m.Time = max(m.Time, right.Time)
		return
	}
	if right.ClockEpoch > m.ClockEpoch {
		m.Time, m.ClockEpoch = right.Time, right.ClockEpoch
	}
	m.rewind()
}

// rewind brings back the moments that an earlier epoch has left in the future. Remembered requests
// are too many for one entry, so sweeps see to those. Keys keep their expiry.
func (m *Machine) rewind() {
	m.retries.Rewind(m.Time)
	m.noteExpiry(1)
	for _, salt := range m.Salts {
		if latest := int64(m.Time.Add(saltRest)); salt.RestUntil > latest {
			salt = salt.CloneVT()
			salt.RestUntil = latest
			m.setSalt(keyspace.Address(salt.Address), salt)
		}
	}
}

// OutlivesReset reports whether a remembered request has an expiry that only a clock which has
// since been set back could have given it.
func (s State) OutlivesReset(expiry storage.Timestamp) bool {
	return s.ClockEpoch > 0 && expiry > s.Time.Add(requestLife+time.Minute)
}
