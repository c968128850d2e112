package fsm

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/storage"
)

// A partition's time is the latest that an entry has carried. It goes back only when an operator
// resets the cluster's clock, which begins a new epoch.

// tellTime advances the partition's time to that of an entry.
func (m *Machine) tellTime(at storage.Timestamp, epoch clock.Epoch) {
	const minute = storage.Timestamp(time.Minute)
	switch {
	case epoch > m.ClockEpoch:
		m.Time, m.ClockEpoch = at, epoch
		m.rewind()
	case epoch == m.ClockEpoch && at > m.Time:
		if at/minute != m.Time/minute {
			m.dedup.Age(at)
		}
		m.Time = at
	}
}

// joinTime combines the partition's time with that of a neighbour whose salts and deduplication table have
// been absorbed.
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

// rewind follows a reset of the clock, which may have left stored times in the future. It moves those
// of the deduplication table and of the salts back. Remembered requests are too many for one entry, so sweeps
// remove them later. Keys keep their expiry.
func (m *Machine) rewind() {
	m.dedup.Rewind(m.Time)
	m.records.noteExpiry(1)
	for _, salt := range m.Salts {
		if latest := int64(m.Time.Add(saltRest)); salt.RestUntil > latest {
			salt = salt.CloneVT()
			salt.RestUntil = latest
			m.salter.setSalt(keyspace.Address(salt.Address), salt)
		}
	}
}

// OutlivesReset reports whether a remembered request expires so late that it must date from before the
// clock was set back.
func (s State) OutlivesReset(expiry storage.Timestamp) bool {
	return s.ClockEpoch > 0 && expiry > s.Time.Add(requestLife+time.Minute)
}
