package datadir

import (
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/partition"
	"github.com/heatsink-kv/heatsink/storage"
)

const clockSaveInterval = 5 * time.Second

// ClockFile stores the cluster's time every few seconds, so that at its next start the node can
// tell how long it was down according to its wall clock. Only one goroutine may use it.
type ClockFile struct {
	store *storage.Store
	clock *clock.Clock
	saved clock.Reading
}

// OpenClock returns a clock that goes on from the last time that the node knew, and the file that saves it.
func OpenClock(store *storage.Store, wall func() time.Time, founding bool) (*clock.Clock, *ClockFile, error) {
	f := &ClockFile{store: store}
	found, err := readJSON(store, storage.ClockFile, &f.saved)
	if err != nil {
		return nil, nil, err
	}
	// The file may be missing, or date from just before a reset of the cluster's time.
	if applied, epoch := partition.LatestTime(store); applied != 0 && (!found || epoch > f.saved.Epoch) {
		f.saved = clock.Reading{Time: time.Unix(0, int64(applied)), Epoch: epoch}
	}
	if f.clock = clock.Resume(wall, f.saved); founding {
		f.clock.Found()
	}
	return f.clock, f, nil
}

// SaveFoundingTime makes a new cluster's time begin at the median of its founders' wall clocks.
func SaveFoundingTime(store *storage.Store, own time.Time, founders []*peerpb.IdentifyResponse) error {
	walls := slicex.Map(founders, (*peerpb.IdentifyResponse).GetWallTime)
	walls = slices.DeleteFunc(walls, func(wall int64) bool { return wall == 0 })
	if slices.Sort(walls); len(walls) > 0 {
		own = time.Unix(0, walls[(len(walls)-1)/2])
	}
	return writeJSON(store, storage.ClockFile, clock.Reading{Time: own, Settled: true})
}

// Update saves the time if a save is due and the clock has settled.
func (f *ClockFile) Update() error {
	now := f.clock.Read()
	recent := now.Epoch == f.saved.Epoch && f.saved.Settled && now.Time.Sub(f.saved.Time).Abs() < clockSaveInterval
	if recent || !now.Settled {
		return nil
	}
	f.saved = now
	return writeJSON(f.store, storage.ClockFile, now)
}
