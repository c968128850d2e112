package keyspace

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// history splits, merges and elects at random. It returns every route that there
// ever was, and those in force at the end.
func history(t *rapid.T) (all, last []Route) {
	last = []Route{{Descriptor: Descriptor{ID: 2, Range: UserRange, Epoch: 1}, Leader: 1, Term: 1}}
	all = slices.Clone(last)
	for step := range rapid.IntRange(0, 15).Draw(t, "steps") {
		at := Address(rapid.StringMatching(`[a-f]`).Draw(t, "at"))
		i := slices.IndexFunc(last, func(r Route) bool { return r.Range.Contains(at) })
		switch action := rapid.SampledFrom([]string{"split", "split", "merge", "elect"}).Draw(t, "action"); {
		case action == "split" && at > last[i].Range.Start:
			last[i].Epoch++
			child := last[i]
			child.ID, child.Range.Start, child.Term, last[i].Range.End = PartitionID(3+step), at, 1, at
			last = slices.Insert(last, i+1, child)
		case action == "merge" && i > 0:
			last[i-1].Range.End, last[i-1].Epoch = last[i].Range.End, max(last[i-1].Epoch, last[i].Epoch)+1
			last = slices.Delete(last, i, i+1)
		default:
			last[i].Leader, last[i].Term = last[i].Leader%3+1, last[i].Term+1
		}
		all = append(all, last...)
	}
	return all, last
}

func sameRoutes(a, b []Route) bool {
	return slices.EqualFunc(a, b, func(a, b Route) bool {
		return a.ID == b.ID && a.Range == b.Range && a.Epoch == b.Epoch && a.Leader == b.Leader && a.Term == b.Term
	})
}

func TestDirectoryEndsUpCurrentWhateverOrderNewsComesIn(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		all, last := history(t)
		var d Directory
		for _, route := range rapid.Permutation(all).Draw(t, "order") {
			before := slices.Clone(d)
			next, changed := d.With(route)
			if !sameRoutes(d, before) || changed == sameRoutes(next, before) {
				t.Fatalf("%v with %v gave %v, changed %t, and left the old one as %v", before, route, next, changed, d)
			}
			for i := 1; i < len(next); i++ {
				if next[i-1].Range.End > next[i].Range.Start {
					t.Fatalf("routes overlap: %v", next)
				}
			}
			d = next
		}
		if !sameRoutes(d, last) || len(d.Gaps(UserRange)) > 0 {
			t.Fatalf("got %v, want %v", d, last)
		}
	})
}

func TestDirectoryFindsBothSidesOfABoundaryAndNothingInAGap(t *testing.T) {
	d := Directory{
		{Descriptor: Descriptor{ID: 2, Range: Range{"a", "c"}}},
		{Descriptor: Descriptor{ID: 3, Range: Range{"c", "e"}}},
		{Descriptor: Descriptor{ID: 4, Range: Range{"g", "k"}}},
	}
	for at, want := range map[Position]PartitionID{{"c", false}: 3, {"c", true}: 2, {"e", true}: 3, {"e", false}: 0, {"g", true}: 0, {"k", false}: 0} {
		var got PartitionID
		if found := d.Find(at); found != nil {
			got = found.ID
		}
		if got != want {
			t.Errorf("%+v is in partition %d, want %d", at, got, want)
		}
	}
	if got, want := d.Gaps(Range{"b", "z"}), []Range{{"e", "g"}, {"k", "z"}}; !slices.Equal(got, want) {
		t.Errorf("gaps are %v, want %v", got, want)
	}
}
