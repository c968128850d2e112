package feed

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

var whole = keyspace.Range{Start: "a", End: "z"}

// owner is a partition with its feed.
type owner struct {
	keyspace.Range
	at   keyspace.Revision
	feed *Feed
}

func TestAFeedNamesExactlyWhatHasChangedOrSaysThatItCannot(t *testing.T) {
	const limitBytes = 1 << 30
	rapid.Check(t, func(t *rapid.T) {
		owners := []*owner{{Range: whole, feed: New(whole, keyspace.Revision{}, limitBytes)}}
		cursor, changed, trimmed := keyspace.Revisions{}.With(whole, keyspace.Revision{}), map[string]bool{}, false
		for range rapid.IntRange(1, 60).Draw(t, "steps") {
			letter := keyspace.Address(rune(rapid.IntRange('a', 'y').Draw(t, "letter")))
			i := slices.IndexFunc(owners, func(o *owner) bool { return o.Contains(letter) })
			o := owners[i]
			o.at.Index++
			switch step := rapid.IntRange(0, 9).Draw(t, "step"); {
			case step == 0 && letter > o.Start:
				o.at.Epoch++
				right := keyspace.Range{Start: letter, End: o.End}
				owners, o.End = slices.Insert(owners, i+1, &owner{right, keyspace.Revision{Epoch: o.at.Epoch}, o.feed.Part(right)}), letter
			case step == 1 && i+1 < len(owners):
				right := owners[i+1]
				o.feed.Absorb(right.feed, right.Range)
				o.End, o.at.Epoch, owners = right.End, max(o.at.Epoch, right.at.Epoch)+1, slices.Delete(owners, i+1, i+2)
			case step == 2:
				o.feed = Import(o.feed.Export(o.Range), o.Range, o.at, limitBytes)
			case step == 3:
				for _, o := range owners {
					cursor = cursor.With(o.Range, o.at)
				}
				changed, trimmed = map[string]bool{}, false
			case step == 4:
				Trim([]*Feed{o.feed}, o.feed.bytes/2)
				trimmed = true
			default:
				address := letter + keyspace.Address(strings.Repeat("x", rapid.SampledFrom([]int{0, 200, 4000}).Draw(t, "length")))
				o.feed.Append(o.Range, o.at, []keyspace.Address{address})
				changed[string(address)] = true
			}
		}
		for _, o := range owners {
			history, known := o.feed.Since(cursor.Within(o.Range))
			if !known && !trimmed {
				t.Fatalf("the feed of %s has forgotten, though nothing was dropped", o.Range)
			}
			var want []string
			for address := range changed {
				if o.Contains(keyspace.Address(address)) {
					want = append(want, address)
				}
			}
			slices.Sort(want)
			if got := fmt.Sprintf("%s", history.Lowest(nil, 3)); known && got != fmt.Sprint(want[:min(3, len(want))]) {
				t.Fatalf("the feed of %s names %.100s; want the first three of %.5s", o.Range, got, want)
			}
		}
	})
}

func TestABusyFeedDoesNotShortenAQuietOne(t *testing.T) {
	start := keyspace.Revisions{}.With(whole, keyspace.Revision{})
	quiet, busy := New(whole, keyspace.Revision{}, 1<<30), New(whole, keyspace.Revision{}, 1<<30)
	quiet.Append(whole, keyspace.Revision{Index: 1}, []keyspace.Address{"b"})
	busy.Append(whole, keyspace.Revision{Index: 1}, slices.Repeat([]keyspace.Address{"busy"}, 100_000))
	held := Trim([]*Feed{quiet, busy}, 100<<10)
	_, quietKnows := quiet.Since(start)
	if _, busyKnows := busy.Since(start); held > 100<<10 || !quietKnows || busyKnows {
		t.Errorf("the feeds hold %d bytes; the quiet one reaches back: %t; the busy one: %t", held, quietKnows, busyKnows)
	}
}

func TestAMalformedExportIsLeftOut(t *testing.T) {
	start := keyspace.Revisions{}.With(whole, keyspace.Revision{})
	exported := &peerpb.Feed{Floors: keyspace.RevisionsProto(start), Chunks: [][]byte{{0, 1, 2, 9, 'b'}}}
	if _, known := Import(exported, whole, keyspace.Revision{Index: 5}, 1<<20).Since(start); known {
		t.Error("the feed claims to reach back to before the snapshot")
	}
}
