package hotspot

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// A sequence is a set of keys that sort in the order of their arrival. A sorted sample of inserts
// is treated as a trie, and each branch is tested for a correlation between position and time.
// That needs no knowledge of the keys' format, and tolerates some disorder.
const (
	leastCorrelation = 0.7
	// leastSignificance is in standard deviations of the correlation of shuffled keys.
	leastSignificance = 5
	shortestRun       = leastSignificance*leastSignificance + 1
	// Every part of a run must advance too. Otherwise it is load that has jumped from
	// one range to another.
	parts                = 4
	leastPartCorrelation = 0.25
	// mostLingering is the share of a run's newest inserts that may lie in its older half, and of
	// its oldest inserts in its newer half. More than that indicates ranges that stay busy while
	// others come and go.
	mostLingering = 0.1
	// A run must last this long, so that one sorted batch does not count as a run.
	shortestRunTime = age(300 * time.Millisecond)
	// A branch with this share of its parent's inserts would make the parent look like a run,
	// whatever else is there, so such a branch is tested before its parent.
	dominantBranch = 0.75
	// carryBytes is how far before the bytes that vary a carry is expected to reach.
	carryBytes = 2

	reportedSequences     = 16
	reportedSequenceBytes = 20 << 10
)

// run is a sequence as one sample shows it.
type run struct {
	earlier, later []byte
	// prefixBytes is how many bytes of later all the sequence's keys share, and stemBytes is how
	// many its recent keys share.
	prefixBytes, stemBytes int
}

func (r run) stem() []byte { return r.later[:r.stemBytes] }

// findRuns appends the runs among sorted inserts.
func findRuns(runs []run, sorted []insert) []run {
	if len(sorted) < shortestRun {
		return runs
	}
	shared := sharedPrefix(sorted[0].address, sorted[len(sorted)-1].address)
	branches := branchesAt(sorted, shared)
	largest := slices.MaxFunc(branches, func(a, b []insert) int { return cmp.Compare(len(a), len(b)) })
	dominated := float64(len(largest)) >= dominantBranch*float64(len(sorted))
	before := len(runs)
	if !dominated {
		runs = appendRun(runs, sorted, shared)
	}
	if len(runs) == before {
		for _, branch := range branches {
			runs = findRuns(runs, branch)
		}
	}
	if dominated && len(runs) == before {
		runs = appendRun(runs, sorted, shared)
	}
	return runs
}

// branchesAt divides inserts by their first byte that is not common to all.
func branchesAt(sorted []insert, shared int) [][]insert {
	var branches [][]insert
	for len(sorted) > 0 {
		first, n := sorted[0].address, 1
		if len(first) > shared {
			n = sort.Search(len(sorted), func(i int) bool { return sorted[i].address[shared] > first[shared] })
		}
		branches, sorted = append(branches, sorted[:n]), sorted[n:]
	}
	return branches
}

// appendRun appends the inserts as a run, if they are one.
func appendRun(runs []run, sorted []insert, shared int) []run {
	key := keyStart(sorted[0].address)
	if shared < key || !advances(sorted) {
		return runs
	}
	oldest, newest := ends(sorted)
	earlier, later := oldest[len(oldest)/2], newest[len(newest)/2]
	if lingers(oldest, len(sorted)/2) || lingers(newest, len(sorted)/2) || sorted[later].at-sorted[earlier].at < shortestRunTime {
		return runs
	}
	between := sorted[min(earlier, later) : max(earlier, later)+1]
	keys := slicex.Map(between, func(in insert) []byte { return in.address[key:] })
	r := run{earlier: sorted[earlier].address, later: sorted[later].address, prefixBytes: key + idStart(keys)}
	r.stemBytes = max(r.prefixBytes, shared-carryBytes)
	return append(runs, r)
}

func advances(sorted []insert) bool {
	whole := correlation(sorted)
	if math.Abs(whole) < max(leastCorrelation, leastSignificance/math.Sqrt(float64(len(sorted)-1))) {
		return false
	}
	for i := range parts {
		if part := sorted[len(sorted)*i/parts : len(sorted)*(i+1)/parts]; correlation(part)*math.Copysign(1, whole) < leastPartCorrelation {
			return false
		}
	}
	return true
}

// correlation returns the correlation between the inserts' positions and their times.
func correlation(sorted []insert) float64 {
	n := float64(len(sorted))
	var sum, squares, products float64
	for i, in := range sorted {
		t := time.Duration(in.at - sorted[0].at).Seconds()
		sum, squares, products = sum+t, squares+t*t, products+t*(float64(i)-(n-1)/2)
	}
	spread := (squares - sum*sum/n) * n * (n*n - 1) / 12
	if spread <= 0 {
		return 0
	}
	return products / math.Sqrt(spread)
}

// ends returns the positions of the oldest inserts and those of the newest, each sorted. The
// caller takes their medians, which ignore unrelated keys that lie in a run's range.
func ends(sorted []insert) (oldest, newest []int) {
	byTime := make([]int, len(sorted))
	for i := range byTime {
		byTime[i] = i
	}
	// The inserts of one batch have the same time. They are shuffled, or their key order would be
	// taken for their order in time.
	slices.SortFunc(byTime, func(a, b int) int {
		return cmp.Or(cmp.Compare(sorted[a].at, sorted[b].at), cmp.Compare(mix(uint64(a)), mix(uint64(b))))
	})
	few := max(len(sorted)/10, 3)
	oldest, newest = byTime[:few], byTime[len(byTime)-few:]
	slices.Sort(oldest)
	slices.Sort(newest)
	return oldest, newest
}

// lingers reports whether sorted positions lie on both sides of the middle.
func lingers(positions []int, middle int) bool {
	below := sort.SearchInts(positions, middle)
	return float64(min(below, len(positions)-below)) > mostLingering*float64(len(positions))
}

// sequences reports the busiest runs, each with all recent inserts under its stem.
func (d *Detector) sequences() []*peerpb.SequenceUsage {
	recent := d.newInserts.sorted(d.age)
	var (
		usages  []*peerpb.SequenceUsage
		counted []run
	)
	for _, r := range findRuns(findRuns(nil, recent), d.olderInserts.sorted(d.age)) {
		if slices.ContainsFunc(counted, func(c run) bool { return bytes.HasPrefix(c.stem(), r.stem()) || bytes.HasPrefix(r.stem(), c.stem()) }) {
			continue
		}
		if sum := sumUnder(recent, r.stem()); sum.writes > 0 {
			counted = append(counted, r)
			usages = append(usages, &peerpb.SequenceUsage{
				Earlier: bytes.Clone(r.earlier), Later: bytes.Clone(r.later), PrefixBytes: uint32(r.prefixBytes), StemBytes: uint32(r.stemBytes),
				Recent: sum.over(d.age.span(shortSlot, shortSlots)).proto(),
			})
		}
	}
	slices.SortStableFunc(usages, func(a, b *peerpb.SequenceUsage) int {
		return cmp.Compare(trafficFrom(b.GetRecent()).Heat(), trafficFrom(a.GetRecent()).Heat())
	})
	budget := reportedSequenceBytes
	for i, u := range usages {
		if budget -= len(u.GetEarlier()) + len(u.GetLater()); budget < 0 || i == reportedSequences {
			return usages[:i]
		}
	}
	return usages
}

func sumUnder(sorted []insert, stem []byte) counts {
	var sum counts
	i := sort.Search(len(sorted), func(i int) bool { return bytes.Compare(sorted[i].address, stem) >= 0 })
	for ; i < len(sorted) && bytes.HasPrefix(sorted[i].address, stem); i++ {
		sum.add(&counts{writes: sorted[i].writes, writeBytes: sorted[i].bytes})
	}
	return sum
}
