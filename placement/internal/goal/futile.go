package goal

import (
	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// It is futile to split for two kinds of load. Reads that find nothing would leave partitions that
// hold nothing, and spreading the reads shares them out without a split. One sequential scan reads a
// page at a time, so it would load each new partition in turn as it did the old one.

const (
	// mostlyFutile is the share of a partition's load that must be futile to rule out a split.
	mostlyFutile = 0.8
	// whollyFutile is the share of a slice's load that must be futile to rule it out as a split key.
	whollyFutile = 0.9
)

// whyFutile says why no split would help a partition, or returns nil if one might. It rules out no
// split if the rest of the load is above the floor by itself.
func whyFutile(profile []hotspot.Slice, floor hotspot.Heat) reason.Reason {
	var all, absent, swept hotspot.Heat
	for _, s := range profile {
		all, absent, swept = all+s.Heat, absent+s.Absent, swept+s.Swept
	}
	switch futile := absent + swept; {
	case futile <= mostlyFutile*all || all-futile > floor:
		return nil
	case swept > absent:
		return reason.OneScan{Share: reason.Share(swept / all)}
	}
	return reason.AbsentKeys{Share: reason.Share(absent / all)}
}

func isFutile(s hotspot.Slice) bool { return s.Absent+s.Swept > whollyFutile*s.Heat }

// joinFutile adds each futile slice to the one before it, or else to the one after it. No split
// key then falls inside futile load, and no piece is left with only such load.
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
