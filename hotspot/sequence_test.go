package hotspot

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var sequenceEpoch = time.Date(2026, 3, 9, 17, 59, 58, 0, time.UTC)

// keyMaker returns the key of the nth write, which a writer made at a time.
type keyMaker func(random *rand.Rand, at time.Time, n int) string

// writer is one node's detector under streams of puts.
type writer struct {
	detector *Detector
	random   *rand.Rand
	now      time.Time
	written  int
	// disorder is the most that a write is late.
	disorder time.Duration
	change   func(*Request)
}

func newWriter(seed uint64) *writer {
	return &writer{detector: NewDetector(seed), random: rand.New(rand.NewPCG(seed, 0)), now: sequenceEpoch, disorder: 50 * time.Millisecond, change: func(*Request) {}}
}

// write returns the view after some time in which each maker wrote at a rate.
func (w *writer) write(d time.Duration, rate int, makers ...keyMaker) *View {
	gap := time.Second / time.Duration(rate)
	for end := w.now.Add(d); w.now.Before(end); w.now, w.written = w.now.Add(gap), w.written+1 {
		for _, maker := range makers {
			late := time.Duration(w.random.Int64N(int64(w.disorder)))
			key := maker(w.random, w.now.Add(-late), 1000+w.written-int(late/gap))
			r := Request{Partition: 2, Address: keyspace.Encode("t", 0, []byte(key)), Kind: pb.Kind_KIND_PUT}
			w.change(&r)
			w.detector.Observe(w.now, r)
		}
	}
	var c Collector
	c.Add(w.now, 1, w.detector.Report(w.now))
	directory := keyspace.Directory{{Descriptor: keyspace.Descriptor{ID: 2, Range: keyspace.UserRange}}}
	return c.View(w.now, Scale{LiveNodes: 6, Floor: 500, Directory: directory})
}

func sequentialPrefixes(v *View) []string {
	var prefixes []string
	for _, s := range v.Sequences {
		if _, _, prefix := s.Prefix.Decode(); s.Diagnosis == Sequential {
			prefixes = append(prefixes, string(prefix))
		}
	}
	slices.Sort(prefixes)
	return prefixes
}

func under(prefix string, maker keyMaker) keyMaker {
	return func(r *rand.Rand, at time.Time, n int) string { return prefix + maker(r, at, n) }
}

func layout(format string) keyMaker {
	return func(r *rand.Rand, at time.Time, _ int) string {
		return fmt.Sprintf("%s/%x", at.Format(format), r.Uint32())
	}
}

func bigEndian(n uint64) string { return string(binary.BigEndian.AppendUint64(nil, n)) }

func nanos(_ *rand.Rand, at time.Time, _ int) string { return fmt.Sprint(at.UnixNano()) }

func uuid7(r *rand.Rand, at time.Time, _ int) string {
	ms := at.UnixMilli()
	return fmt.Sprintf("%08x-%04x-7%03x-%04x-%012x", ms>>16, ms&0xffff, r.IntN(1<<12), 0x8000|r.IntN(1<<14), r.Int64N(1<<48))
}

func ulid(r *rand.Rand, at time.Time, _ int) string {
	const crockford = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
	var id []byte
	for shift := 45; shift >= 0; shift -= 5 {
		id = append(id, crockford[at.UnixMilli()>>shift&31])
	}
	for range 16 {
		id = append(id, crockford[r.IntN(32)])
	}
	return string(id)
}

func uniform(r *rand.Rand, _ time.Time, _ int) string { return fmt.Sprintf("%08d", r.IntN(1e8)) }

var formats = map[string]keyMaker{
	"nanoseconds": nanos,
	"uuid7":       uuid7,
	"ulid":        ulid,
	"iso":         layout("2006-01-02T15:04:05.000000Z"),
	"folders":     layout("2006/01/02/15/04/05.000"),
	"compact":     layout("20060102T150405.000"),
	"padded":      func(_ *rand.Rand, _ time.Time, n int) string { return fmt.Sprintf("%012d", n) },
	"hex":         func(_ *rand.Rand, _ time.Time, n int) string { return fmt.Sprintf("%016x", 0xabc0000+n) },
	"milliseconds and a writer": func(r *rand.Rand, at time.Time, _ int) string {
		return fmt.Sprintf("%d-w%d", at.UnixMilli(), r.IntN(32))
	},
	"fraction": func(_ *rand.Rand, at time.Time, _ int) string {
		return fmt.Sprintf("%d.%06d", at.Unix(), at.Nanosecond()/1000)
	},
	"falling":   func(_ *rand.Rand, at time.Time, _ int) string { return fmt.Sprint(math.MaxInt64 - at.UnixNano()) },
	"binary id": func(_ *rand.Rand, _ time.Time, n int) string { return bigEndian(uint64(n)) },
	"binary falling": func(_ *rand.Rand, at time.Time, _ int) string {
		return bigEndian(uint64(math.MaxInt64 - at.UnixNano()))
	},
	"binary with a tail": func(r *rand.Rand, at time.Time, _ int) string {
		return bigEndian(uint64(at.UnixMilli())) + bigEndian(r.Uint64())
	},
}

func TestASequenceIsNamedInHalfASecondWithThePrefixBeforeItsID(t *testing.T) {
	for name, format := range formats {
		t.Run(name, func(t *testing.T) {
			for seed, prefix := range []string{"", "feed/7/", "user:42:", "feed-7-", "日誌/", "a/" + strings.Repeat("long/", 700)} {
				w := newWriter(uint64(seed))
				w.now = w.now.Add(time.Duration(seed) * 700 * time.Millisecond)
				view := w.write(ReportInterval, 4000, under(prefix, format))
				if got := sequentialPrefixes(view); !slices.Equal(got, []string{prefix}) {
					t.Fatalf("under %.20q, the sequences are %.40q", prefix, got)
				}
				if s := view.Sequences[0]; s.Falling() != strings.Contains(name, "falling") || view.Partition(2).Diagnosis != Sequential {
					t.Errorf("under %.20q: falling is %t, and the partition is diagnosed %q", prefix, s.Falling(), view.Partition(2).Diagnosis)
				}
			}
		})
	}
}

func TestAPrefixWithoutASeparatorIsKept(t *testing.T) {
	binaryNanos := func(_ *rand.Rand, at time.Time, _ int) string { return bigEndian(uint64(at.UnixNano())) }
	for prefix, format := range map[string]keyMaker{
		"order": formats["padded"], "item": ulid, "f" + bigEndian(7): binaryNanos, "feed/2026/": nanos, "feed/1234567890/": uuid7,
	} {
		if got := sequentialPrefixes(newWriter(1).write(time.Second, 2000, under(prefix, format))); !slices.Equal(got, []string{prefix}) {
			t.Errorf("under %q, the sequences are %q", prefix, got)
		}
	}
}

func TestSequencesAreToldApartAmidOtherWrites(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWriter(rapid.Uint64().Draw(t, "seed"))
		w.now = w.now.Add(time.Duration(rapid.Int64Range(0, int64(365*24*time.Hour)).Draw(t, "start")))
		w.disorder = time.Duration(rapid.IntRange(1, 250).Draw(t, "disorder")) * time.Millisecond
		makers := []keyMaker{under("feed/", uniform), under("item/", uniform)}
		var want []string
		for i := range rapid.IntRange(1, 4).Draw(t, "sequences") {
			want = append(want, fmt.Sprintf("feed/%d/", i+6))
			format := rapid.SampledFrom([]string{"nanoseconds", "uuid7", "ulid", "iso", "falling"}).Draw(t, "format")
			makers = append(makers, under(want[i], formats[format]))
		}
		view := w.write(1500*time.Millisecond, 1500, makers...)
		if got := sequentialPrefixes(view); !slices.Equal(got, want) {
			t.Fatalf("the sequences are %q, want %q", got, want)
		}
		for _, s := range view.Sequences {
			if math.Abs(s.Writes/1500-1) > 0.35 {
				t.Errorf("%s takes %.0f writes a second, want 1500", s.Prefix, s.Writes)
			}
		}
	})
}

func TestASmallSequenceIsNotSwallowedByItsNeighbour(t *testing.T) {
	big := under("a/", nanos)
	view := newWriter(1).write(time.Second, 2000, big, big, big, big, big, big, under("b/", nanos))
	if got := sequentialPrefixes(view); !slices.Equal(got, []string{"a/", "b/"}) {
		t.Errorf("the sequences are %q", got)
	}
}

func TestKeysThatRiseOnlyBySecondsAreFoundInTime(t *testing.T) {
	view := newWriter(1).write(9*time.Second, 1000, under("log/", layout("2006-01-02T15:04:05Z")))
	if got := sequentialPrefixes(view); !slices.Equal(got, []string{"log/"}) {
		t.Errorf("the sequences are %q", got)
	}
}

func TestWritesInNoOrderAreNeverASequence(t *testing.T) {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.1, 1, 1e6)
	for name, maker := range map[string]keyMaker{
		"uniform":  uniform,
		"zipf":     func(*rand.Rand, time.Time, int) string { return fmt.Sprintf("%08d", zipf.Uint64()) },
		"shuffled": func(_ *rand.Rand, _ time.Time, n int) string { return fmt.Sprintf("%08x", uint32(mix(uint64(n)))) },
		"one key":  func(*rand.Rand, time.Time, int) string { return "k" },
		"a range that jumps once": func(r *rand.Rand, at time.Time, n int) string {
			return fmt.Sprint(at.After(sequenceEpoch.Add(7300*time.Millisecond)), uniform(r, at, n))
		},
		"sorted batches": func(_ *rand.Rand, _ time.Time, n int) string { return fmt.Sprintf("%04d", n%150) },
	} {
		for _, rate := range []int{600, 4000} {
			w := newWriter(uint64(rate))
			for range 60 {
				if view := w.write(ReportInterval/2, rate, maker); len(sequentialPrefixes(view)) > 0 {
					t.Fatalf("%s at %d a second: after %s, the sequences are %+v", name, rate, w.now.Sub(sequenceEpoch), view.Sequences)
				}
			}
		}
	}
}

func TestOnlyOrdinaryInsertsAreDiagnosed(t *testing.T) {
	for name, change := range map[string]func(*Request){
		"bulk":    func(r *Request) { r.Bulk = true },
		"reads":   func(r *Request) { r.Kind = pb.Kind_KIND_GET },
		"deletes": func(r *Request) { r.Kind = pb.Kind_KIND_DELETE },
	} {
		w := newWriter(1)
		w.change = change
		if view := w.write(2*time.Second, 2000, nanos); len(view.Sequences) > 0 {
			t.Errorf("%s: the sequences are %+v", name, view.Sequences)
		}
	}
}

func TestASequenceInLanesIsShownButNotDiagnosed(t *testing.T) {
	w, span := newWriter(1), keyspace.Span{Lanes: keyspace.MaxLanes}
	w.change = func(r *Request) {
		_, _, key := r.Address.Decode()
		r.Address = keyspace.Encode("t", span.Lane(key), key)
	}
	view := w.write(2*time.Second, 2000, under("feed/", uuid7))
	if len(view.Sequences) != 1 || view.Partition(2).Diagnosis == Sequential {
		t.Fatalf("the sequences are %+v, and the partition is diagnosed %q", view.Sequences, view.Partition(2).Diagnosis)
	}
	if s := view.Sequences[0]; !s.Bucketed || s.Diagnosis != Sequential || s.Prefix != keyspace.Encode("t", 0, []byte("feed/")) {
		t.Errorf("the sequence is %+v", s)
	}
}

func TestASequenceThatHasEndedIsForgottenInASecond(t *testing.T) {
	w := newWriter(1)
	w.write(5*time.Second, 2000, under("a/", nanos))
	if view := w.write(RecentWindow, 2000, under("b/", uniform)); len(view.Sequences) > 0 {
		t.Errorf("the sequences are %+v", view.Sequences)
	}
}

func TestSequencesOfTheLongestKeysKeepAReportSmall(t *testing.T) {
	var makers []keyMaker
	for i := range 6 {
		makers = append(makers, under(fmt.Sprint(i, strings.Repeat("/x", 2000), "/"), nanos))
	}
	w := newWriter(1)
	if view := w.write(time.Second, 300, makers...); len(view.Sequences) == 0 {
		t.Error("no sequence was reported")
	}
	if size := proto.Size(w.detector.Report(w.now)); size > 128<<10 {
		t.Errorf("the report is %d bytes", size)
	}
}

func TestMalformedSequencesAreLeftOut(t *testing.T) {
	var c Collector
	whole := []byte("t\x00\x00key")
	c.Add(sequenceEpoch, 1, &peerpb.LoadReport{Sequences: []*peerpb.SequenceUsage{
		{}, {Earlier: whole, Later: whole, PrefixBytes: 1, StemBytes: 4}, {Earlier: whole, Later: whole, PrefixBytes: 4, StemBytes: 99}, {Later: whole, PrefixBytes: 4, StemBytes: 4},
	}})
	if view := c.View(sequenceEpoch, Scale{}); len(view.Sequences) > 0 {
		t.Errorf("the sequences are %+v", view.Sequences)
	}
}

func TestStripesAreCreditedToTheirCounter(t *testing.T) {
	w, home := newWriter(1), keyspace.Encode("t", 0, []byte("likes"))
	w.change = func(r *Request) {
		r.Address, r.Key = keyspace.Encode("t", keyspace.FirstStripe+keyspace.Lane(w.written%4), []byte("likes")), home
		if r.Kind, r.Count, r.Absorbed = pb.Kind_KIND_ADD, 5, 4; w.written%2 == 0 {
			r.Kind, r.Count, r.Absorbed, r.Part = pb.Kind_KIND_GET, 1, 0, true
		}
	}
	view := w.write(2*time.Second, 2000, uniform)
	near := func(got, want float64) bool { return math.Abs(got-want) <= want/50 }
	if k := view.Key(home); len(view.Keys) != 1 || k.Diagnosis != WriteHotCounter || k.Reads != 0 || !near(k.Adds, 5000) || !near(k.Summed, 4000) {
		t.Errorf("the keys are %+v", view.Keys)
	}
	if served := view.Nodes[1].Served(); !near(served, 2000) {
		t.Errorf("the node serves %.0f operations a second, want 2000", served)
	}
}

func TestAnIDBeginsWithinWhatAnyKeysShare(t *testing.T) {
	piece := rapid.OneOf(rapid.SampledFrom([]string{"/", "-", "2026-03-09", "0", "17", "f", "Z", "é", "\x00", "\xff"}), rapid.String())
	text := rapid.Map(rapid.SliceOfN(piece, 0, 6), func(pieces []string) string { return strings.Join(pieces, "") })
	rapid.Check(t, func(t *rapid.T) {
		common := text.Draw(t, "common")
		var keys [][]byte
		for _, rest := range rapid.SliceOfN(text, 1, 5).Draw(t, "rests") {
			keys = append(keys, []byte(common+rest))
		}
		slices.SortFunc(keys, bytes.Compare)
		if start, shared := idStart(keys), sharedPrefix(keys[0], keys[len(keys)-1]); start < 0 || start > shared {
			t.Fatalf("the id of %q begins at %d, but they share %d bytes", keys, start, shared)
		}
	})
}
