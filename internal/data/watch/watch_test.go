package watch

import (
	"errors"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var shortKey = rapid.StringMatching(`[a-d]{0,2}`)

func drawRange(t *rapid.T, lane keyspace.Lane) keyspace.Range {
	return keyspace.KeyRange("shop", lane, []byte(shortKey.Draw(t, "start")), []byte(shortKey.Draw(t, "end")))
}

func TestACursorIsReadBackOrFoundDamaged(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		keys := Keys{Tenant: "shop", Start: shortKey.Draw(t, "first"), End: shortKey.Draw(t, "last")}
		var at keyspace.Revisions
		for range rapid.IntRange(0, 8).Draw(t, "pieces") {
			lane := keyspace.Lane(rapid.IntRange(0, 2).Draw(t, "lane"))
			at = at.With(drawRange(t, lane).Intersect(keys.inLane(lane)), keyspace.Revision{Epoch: 3, Index: keyspace.Index(rapid.IntRange(0, 1).Draw(t, "index"))})
		}
		text := newCursorWriter(7, keys).write(at)
		if read, err := parseCursor(keys, text); err != nil || read.cluster != 7 || !slices.Equal(read.at, at) {
			t.Fatalf("wrote %v, and read %v, %v", at, read, err)
		}
		damaged := []byte(text)
		damaged[rapid.IntRange(0, len(text)-1).Draw(t, "place")] ^= 1
		if _, err := parseCursor(keys, string(damaged)); !errors.Is(err, errDamagedCursor) {
			t.Fatalf("a damaged cursor gives %v", err)
		}
	})
}

func TestTheIndexFindsTheTopicsThatOverlapARange(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var x index
		asked, want := drawRange(t, 0), map[*topic]bool{}
		for range rapid.IntRange(0, 20).Draw(t, "topics") {
			if r, added := drawRange(t, 0), new(topic); !r.Empty() {
				if x.add(added, r); rapid.Bool().Draw(t, "removed") {
					x.remove(added)
				} else if r.Overlaps(asked) {
					want[added] = true
				}
			}
		}
		if found := x.topics(asked); !asked.Empty() && (len(found) != len(want) || slices.ContainsFunc(found, func(f *topic) bool { return !want[f] })) {
			t.Fatalf("found %d topics; want %d", len(found), len(want))
		}
	})
}

func TestAResponseEncodesAsAWatchResponse(t *testing.T) {
	address, expiry := []byte(keyspace.Encode("shop", 3, []byte("melon"))), time.Unix(1_800_000_000, 5)
	entry := &pb.Entry{Key: address, Value: make([]byte, 300), Version: 1 << 60, ExpireTime: expiry.UnixNano()}
	response := &Response{cursor: "here", synced: true, reset: true, events: []event{
		{wire: encodeEvent("shop", entry, false)}, {wire: encodeEvent("shop", entry, true)}, {wire: encodeEvent("shop", &pb.Entry{Key: address}, false)},
	}}
	want := &pb.WatchResponse{Cursor: "here", Synced: true, Reset_: true, Events: []*pb.WatchEvent{
		{Key: []byte("melon"), Value: entry.Value, Version: entry.Version, ExpireTime: timestamppb.New(expiry)},
		{Key: []byte("melon"), Version: entry.Version, ExpireTime: timestamppb.New(expiry)},
		{Key: []byte("melon"), Deleted: true},
	}}
	encoded, got := make([]byte, response.SizeVT()), new(pb.WatchResponse)
	size, err := response.MarshalToSizedBufferVT(encoded)
	if err = errors.Join(err, proto.Unmarshal(encoded, got)); err != nil || size != len(encoded) || !proto.Equal(got, want) {
		t.Errorf("%d of %d bytes decode as %v, %v", size, len(encoded), got, err)
	}
}
