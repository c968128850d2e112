package sim

import (
	"math/rand/v2"
	"testing"

	"github.com/heatsink-kv/heatsink/placement"
)

// inOrder picks the start of each next page of one scan, which begins at a key.
func inOrder(from, pageKeys Key) func(*rand.Rand) Key {
	next := from
	return func(*rand.Rand) Key {
		next += pageKeys
		return next - pageKeys
	}
}

func export(caller string, from Key) Stream {
	return Stream{Rate: 20, Pick: inOrder(from, 1000), ScanKeys: 1000, ValueBytes: 1 << 20, Caller: caller}
}

func TestReadsOfAbsentKeysAreSpreadButNotSplit(t *testing.T) {
	s := tell(t, Config{Nodes: 5})
	s.Load = []Stream{{Rate: 6000, Pick: onePercent, Absent: true}, {Rate: 20, Pick: everywhere}}
	events := s.run("reads of keys that do not exist", 40*second)
	s.wantFirst(events, placement.SpreadReads, 5*second)
	s.wantPartitions(1, 1)
	s.wantExplained(Keys*355/1000, "do not exist")
}

func TestAViralAbsentKeyIsSpread(t *testing.T) {
	s := tell(t, Config{Nodes: 3})
	s.Load = []Stream{{Rate: 6000, Pick: one(viralKey), Absent: true}}
	s.wantFirst(s.run("reads of one key that does not exist", 10*second), placement.SpreadReads, 3*second)
	s.wantExplained(viralKey, "Every node answers its reads")
	s.wantPartitions(1, 1)
}

func TestARangeThatIsHalfMissesIsStillSplit(t *testing.T) {
	s := tell(t, Config{Nodes: 3})
	s.Load = []Stream{{Rate: 3000, Pick: onePercent}, {Rate: 3000, Pick: onePercent, Absent: true}}
	s.wantFirst(s.run("hits and misses in one range", 20*second), placement.Split, 4*second)
	s.run("the same", 10*second)
	s.wantEven(1.1)
}

func TestNoBoundaryFallsWhereThereIsNoData(t *testing.T) {
	s := tell(t, Config{Nodes: 3})
	s.Load = []Stream{{Rate: 3000, Pick: onePercent}, {Rate: 4000, Pick: Uniform(Keys/2, Keys), Absent: true}}
	events := s.run("a hot range, and misses beyond it", 40*second)
	s.wantFirst(events, placement.Split, 4*second)
	for _, event := range events {
		for _, at := range event.SplitAt {
			if keyAt(at) >= Keys/2 {
				t.Errorf("a boundary was made at %s", at)
			}
		}
	}
}

func TestOneSequentialScanCausesNoSteps(t *testing.T) {
	s := tell(t, Config{Nodes: 3})
	s.Load = []Stream{export("kvctl", 0)}
	s.still("one export", 30*second)
	s.wantExplained(0, "one sequential scan")
	s.Load = append(s.Load, badBoundary(20_000)...)
	s.wantFirst(s.run("a range turns hot meanwhile", 5*second), placement.Split, (30+4)*second)
}

func TestManySequentialScansAreSplit(t *testing.T) {
	s := tell(t, Config{Nodes: 3})
	for i, caller := range []string{"a", "b", "c", "d", "e", "f"} {
		s.Load = append(s.Load, export(caller, Key(i)*Keys/6))
	}
	s.wantFirst(s.run("six exports of different ranges", 6*second), placement.Split, 4*second)
}
