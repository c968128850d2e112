package dedup

import (
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

func minutes(n int) storage.Timestamp { return storage.Timestamp(time.Duration(n) * time.Minute) }

func wantVerdict(t *testing.T, table *Table, w Write, want Verdict) {
	t.Helper()
	if got, _ := table.Check(w); got != want {
		t.Errorf("%+v has verdict %d, want %d", w, got, want)
	}
}

// pages keeps a table as a replica does.
type pages []*peerpb.DedupPage

func (p *pages) save(table *Table) {
	if count, last := table.Save(); last != nil {
		*p = append((*p)[:count-1], last.CloneVT())
	}
}

func joined(t interface{ Fatal(...any) }, from ...*peerpb.DedupPage) *Table {
	table := new(Table)
	if err := table.Join(from...); err != nil {
		t.Fatal(err)
	}
	return table
}

func TestAppliedWriteIsNeverFreshAgain(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		table, now := new(Table), minutes(1)
		var disk pages
		applied, lowestOpen := map[Write]Outcome{}, map[Writer]Sequence{}
		numbered := map[[2]uint64]bool{}
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				w := Write{Writer: Writer(rapid.IntRange(1, 3).Draw(t, "writer")), Stamp: now}
				w.LowestOpen = lowestOpen[w.Writer] + Sequence(rapid.IntRange(0, 1).Draw(t, "closed"))
				w.Sequence = w.LowestOpen + Sequence(rapid.IntRange(0, 5).Draw(t, "ahead"))
				id := [2]uint64{uint64(w.Writer), uint64(w.Sequence)}
				if numbered[id] {
					return
				}
				if verdict, _ := table.Check(w); verdict != Fresh {
					t.Fatalf("the new write %+v has verdict %d", w, verdict)
				}
				applied[w] = Outcome{
					Code: pb.Code(rapid.Int32Range(0, 5).Draw(t, "code")), Found: rapid.Bool().Draw(t, "found"),
					Version: rapid.Uint64().Draw(t, "version"), Number: rapid.Int64().Draw(t, "number"), ExpireTime: now,
				}
				numbered[id], lowestOpen[w.Writer] = true, w.LowestOpen
				table.Add(w, applied[w])
			},
			"age": func(t *rapid.T) {
				now += minutes(rapid.IntRange(0, 7).Draw(t, "minutes"))
				table.Age(now)
			},
			"save": func(t *rapid.T) {
				if disk.save(table); !proto.Equal(joined(t, disk...).Whole(), table.Whole()) {
					t.Fatalf("the pages %v do not add up to %v", disk, table.Whole())
				}
			},
			"restart": func(t *rapid.T) {
				disk.save(table)
				table = joined(t, disk...)
			},
			"": func(t *rapid.T) {
				for w, want := range applied {
					verdict, got := table.Check(w)
					owed := w.Sequence >= lowestOpen[w.Writer] && now <= w.Stamp+minutes(10)
					if verdict == Fresh || verdict == Repeated && got != want || owed && verdict != Repeated {
						t.Fatalf("%+v has verdict %d and outcome %+v, want %+v", w, verdict, got, want)
					}
				}
			},
		})
	})
}

func TestSilentWriterIsDroppedAndItsTimeIsNotVouchedFor(t *testing.T) {
	var table Table
	table.Add(Write{Writer: 1, Sequence: 1, Stamp: minutes(1)}, Outcome{})
	table.Age(minutes(12))
	if left := table.Whole().Writers; len(left) > 0 {
		t.Errorf("the table still has %v", left)
	}
	wantVerdict(t, &table, Write{Writer: 2, Sequence: 1, Stamp: minutes(1)}, Forgotten)
	wantVerdict(t, &table, Write{Writer: 2, Sequence: 1, Stamp: minutes(1) + 1}, Fresh)
}

func TestJoinKeepsWhatEitherTableKnew(t *testing.T) {
	write := func(sequence, lowestOpen Sequence) Write {
		return Write{Writer: 1, Sequence: sequence, LowestOpen: lowestOpen, Stamp: minutes(20)}
	}
	var left, right Table
	left.Add(write(1, 1), Outcome{})
	left.Add(write(4, 1), Outcome{})
	right.Add(write(3, 2), Outcome{})
	right.Add(Write{Writer: 2, Sequence: 1, Stamp: minutes(5)}, Outcome{})
	right.Age(minutes(20))
	both := joined(t, left.Whole(), right.Whole())
	for sequence, want := range map[Sequence]Verdict{1: Forgotten, 2: Fresh, 3: Repeated, 4: Repeated} {
		wantVerdict(t, both, write(sequence, 1), want)
	}
	wantVerdict(t, both, Write{Writer: 2, Sequence: 1, Stamp: minutes(5)}, Forgotten)
	if other := joined(t, right.Whole(), left.Whole()); !proto.Equal(both.Whole(), other.Whole()) {
		t.Errorf("the order of joining matters: %v, %v", both.Whole(), other.Whole())
	}
}

func TestTableIsBoundedAndDropsTheLongestSilent(t *testing.T) {
	var table Table
	write := func(i int) Write { return Write{Writer: Writer(i), Sequence: 1, Stamp: storage.Timestamp(i)} }
	for i := 1; i <= maxSize; i++ {
		if table.Add(write(i), Outcome{}); table.Full() {
			table.EvictFlooders()
		}
	}
	if writers := len(table.Whole().Writers); 2*writers > maxSize {
		t.Errorf("the table has %d writers with a row each", writers)
	}
	wantVerdict(t, &table, write(1), Forgotten)
	wantVerdict(t, &table, write(maxSize*3/4), Repeated)
}

func TestPagesAreReused(t *testing.T) {
	var table Table
	var disk pages
	for i := range Sequence(2*maxPages + 10) {
		table.Add(Write{Writer: 1, Sequence: i, LowestOpen: i / 2, Stamp: 1}, Outcome{Version: uint64(i)})
		if disk.save(&table); len(disk) > maxPages {
			t.Fatalf("the table has %d pages", len(disk))
		}
	}
	if got := joined(t, disk...).Whole(); !proto.Equal(got, table.Whole()) {
		t.Errorf("the pages add up to %v, want %v", got, table.Whole())
	}
}

func TestDamagedPageIsAnError(t *testing.T) {
	if new(Table).Join(&peerpb.DedupPage{Writers: []*peerpb.DedupWriter{{Id: 1, Rows: []byte{1, 0}}}}) == nil {
		t.Error("half a row was taken")
	}
}
