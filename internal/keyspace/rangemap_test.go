package keyspace

import (
	"testing"

	"pgregory.net/rapid"
)

func TestRevisionsAgreeWithAMapOfSingleAddresses(t *testing.T) {
	bound := rapid.Map(rapid.IntRange('a', 'j'), func(letter int) Address { return Address(rune(letter)) })
	rapid.Check(t, func(t *rapid.T) {
		var revisions Revisions
		model := map[Address]Revision{}
		for range rapid.IntRange(1, 12).Draw(t, "steps") {
			r, to := Range{Start: bound.Draw(t, "start"), End: bound.Draw(t, "end")}, Revision{Index: Index(rapid.IntRange(1, 3).Draw(t, "index"))}
			step := rapid.SampledFrom([]string{"set", "raise", "drop"}).Draw(t, "step")
			revisions = map[string]Revisions{"set": revisions.With(r, to), "raise": Raise(revisions, r, to), "drop": revisions.Replace(r, nil)}[step]
			for letter := 'a'; letter <= 'j'; letter++ {
				a := Address(letter)
				switch old, had := model[a]; {
				case !r.Contains(a):
				case step == "drop":
					delete(model, a)
				case step == "set" || had && to.After(old):
					model[a] = to
				}
				got, found := revisions.Find(a)
				if gap := len(revisions.Gaps(Range{Start: a, End: a.Next()})) > 0; got != model[a] || gap == found {
					t.Fatalf("%v gives %q the revision %v; want %v", revisions, a, got, model[a])
				}
			}
		}
	})
}
