package client_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/google/uuid"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
)

// Writers append at once while a node crashes, and the follower keeps stopping and going on from its cursor.
// One more writer makes its key first and commits it last, where a scan from the last key would never look.
func TestFollowingAFeedMissesNoEntry(t *testing.T) {
	t.Parallel()
	const prefix, writers, entriesEach, stopEvery = "feed/", 16, 150, 500
	cluster := testcluster.Start(t, 3)
	writing, reading := cluster.Client().Tenant("social"), cluster.Client().Tenant("social")
	ctx, cancel := context.WithTimeout(t.Context(), testcluster.Timeout)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()

	slowKey := prefix + uuid.Must(uuid.NewV7()).String()
	var keys [writers][entriesEach]string
	for writer := range writers {
		running.Go(func() {
			for i := range entriesEach {
				var err error
				if keys[writer][i], err = writing.Append(ctx, prefix, nil); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}

	var cursor client.Cursor
	seen, errStop := map[string]bool{}, errors.New("stop")
	followUntil := func(entries int) {
		t.Helper()
		err := followFeed(ctx, reading, prefix, &cursor, func(entry client.Item) error {
			if seen[entry.Key] = true; len(seen) == entries {
				return errStop
			}
			return nil
		})
		if !errors.Is(err, errStop) {
			t.Fatalf("the follower has %d of %d entries: %v", len(seen), entries, err)
		}
	}
	followUntil(stopEvery)
	cluster.Crash(0)
	for entries := 2 * stopEvery; entries < writers*entriesEach; entries += stopEvery {
		followUntil(entries)
	}
	followUntil(writers * entriesEach)
	running.Wait()
	check(t, errorOf(writing.Put(ctx, slowKey, nil)))
	followUntil(writers*entriesEach + 1)

	for _, own := range keys {
		if i := slices.IndexFunc(own[:], func(key string) bool { return !seen[key] || key <= slowKey }); i >= 0 {
			t.Errorf("%s was missed, or is not above the slow writer's %s", own[i], slowKey)
		}
	}
	if !seen[slowKey] {
		t.Error("the slow writer's entry was missed")
	}
}
