package node

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition"
	"github.com/heatsink-kv/heatsink/storage"
)

const clockSaveInterval = 5 * time.Second

// clockKeeper stores the cluster's time now and then, so that the node's next start can tell
// how long its wall clock claims that it was down. One goroutine uses it.
type clockKeeper struct {
	store *storage.Store
	clock *clock.Clock
	saved clock.Reading
}

// openClock returns a clock that goes on from the time that the node last knew.
func openClock(store *storage.Store, wall func() time.Time, founding bool) (*clockKeeper, error) {
	k := &clockKeeper{store: store}
	stored, err := store.ReadFile(storage.ClockFile)
	if stored != nil {
		err = json.Unmarshal(stored, &k.saved)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the file %s in the data directory (%w); it is safe to delete", storage.ClockFile, err)
	}
	// The file may be missing, or from just before a reset.
	if applied, epoch := partition.LatestTime(store); applied != 0 && (stored == nil || epoch > k.saved.Epoch) {
		k.saved = clock.Reading{Time: time.Unix(0, int64(applied)), Epoch: epoch}
	}
	if k.clock = clock.Resume(wall, k.saved); founding {
		k.clock.Found()
	}
	return k, nil
}

// saveFoundingTime has a new cluster begin at the middle one of its founders' wall clocks.
func saveFoundingTime(store *storage.Store, own time.Time, founders []*peerpb.IdentifyResponse) error {
	var walls []int64
	for _, founder := range founders {
		if wall := founder.GetWallTime(); wall != 0 {
			walls = append(walls, wall)
		}
	}
	if slices.Sort(walls); len(walls) > 0 {
		own = time.Unix(0, walls[(len(walls)-1)/2])
	}
	return saveTime(store, clock.Reading{Time: own, Settled: true})
}

// tend saves the time if that is due.
func (k *clockKeeper) tend() error {
	if now := k.clock.Read(); now.Epoch == k.saved.Epoch && k.saved.Settled && now.Time.Sub(k.saved.Time).Abs() < clockSaveInterval {
		return nil
	}
	return k.save()
}

func (k *clockKeeper) save() error {
	now := k.clock.Read()
	if !now.Settled {
		return nil
	}
	k.saved = now
	return saveTime(k.store, now)
}

func saveTime(store *storage.Store, now clock.Reading) error {
	stored, err := json.Marshal(now)
	if err != nil {
		return err
	}
	return store.WriteFile(storage.ClockFile, append(stored, '\n'))
}
