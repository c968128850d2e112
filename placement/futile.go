package placement

import (
	"fmt"

	"github.com/heatsink-kv/heatsink/hotspot"
)

// Two kinds of load are futile to split for. Reads that find nothing would leave partitions
// that hold nothing, and spreading the reads shares them without any. One sequential scan
// reads a page at a time, so it would load each new partition in turn as it did the old one.

const (
	// mostlyFutile is the part of a partition's load that must be futile to rule out a split.
	mostlyFutile = 0.8
	// No boundary is put at a slice whose load is futile to this degree.
	whollyFutile = 0.9
)

// futility says why no split would help a partition. The zero value means that one might.
type futility struct {
	why string
	// sweep is set if it is because of a sequential scan, which spreading does not help either.
	sweep bool
}

// judgeFutility rules out no split if the rest of the load is above the floor by itself.
func judgeFutility(profile []hotspot.Slice, floor hotspot.Heat) futility {
	var all, absent, swept hotspot.Heat
	for _, s := range profile {
		all, absent, swept = all+s.Heat, absent+s.Absent, swept+s.Swept
	}
	switch futile := absent + swept; {
	case futile <= mostlyFutile*all || all-futile > floor:
		return futility{}
	case swept > absent:
		return futility{fmt.Sprintf("%s of its load is one sequential scan, which reads one partition at a time however many there are", percent(float64(swept/all))), true}
	}
	return futility{why: fmt.Sprintf("%s of its load is reads of keys that do not exist", percent(float64(absent/all)))}
}

func isFutile(s hotspot.Slice) bool { return s.Absent+s.Swept > whollyFutile*s.Heat }

// joinFutile adds each futile slice to the one before it, or else to the one after. No boundary
// then falls inside such load, and no piece is left with nothing else.
func joinFutile(profile []hotspot.Slice) []hotspot.Slice {
	var (
		joined  []hotspot.Slice
		leading hotspot.Heat
	)
	for _, s := range profile {
		switch {
		case !isFutile(s):
			s.Heat, leading = s.Heat+leading, 0
			joined = append(joined, s)
		case len(joined) > 0:
			joined[len(joined)-1].Heat += s.Heat
		default:
			leading += s.Heat
		}
	}
	return joined
}
