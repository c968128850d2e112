package maintenance

import (
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

func TestAnEntryIsOldAfterOneToTwoTimesTheAge(t *testing.T) {
	const age = 10
	var mark ageMark
	for now := time.Duration(100); now < 200; now++ { // the entry of each moment has that index
		old := time.Duration(mark.advance(now, age, keyspace.Index(now)))
		if now-old < age || now >= 100+age && now-old > 2*age {
			t.Fatalf("at %d, the entries up to %d are old", now, old)
		}
	}
}
