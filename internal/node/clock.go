package node

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/heatsink-kv/heatsink/internal/clock"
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
	if founding {
		k.clock = clock.New(wall)
		return k, k.save()
	}
	stored, err := store.ReadFile(storage.ClockFile)
	if stored != nil {
		err = json.Unmarshal(stored, &k.saved)
	} else {
		k.saved.Time = partition.LatestTime(store)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the file %s in the data directory (%w); it is safe to delete", storage.ClockFile, err)
	}
	k.clock = clock.Resume(wall, k.saved)
	return k, nil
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
	stored, err := json.Marshal(now)
	if err != nil {
		return err
	}
	return k.store.WriteFile(storage.ClockFile, append(stored, '\n'))
}
