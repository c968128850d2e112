package clock

import (
	"slices"
	"time"
)

// When all nodes have been down, only wall clocks can tell for how long. The longer they say it
// was, and the fewer of them there are, the longer they must keep saying so.
const (
	briefOutage = 15 * time.Second
	longOutage  = 24 * time.Hour

	outageWait, longOutageWait = 3 * time.Second, 10 * time.Second
	// minorityWait applies with less than a majority up, which may still be enough for some partitions.
	minorityWait = 30 * time.Second
)

// starter chooses the time of a node that has just started.
type starter struct {
	// floor is the last time that the node was sure of, or 0.
	floor origin
	// candidate is what the wall clocks have been saying since an uptime.
	candidate origin
	since     time.Duration
}

// choose returns the time to go by, whether it is believed yet, and whether it is final.
func (s *starter) choose(current origin, seen clocks) (to origin, believed, settled bool) {
	if len(seen.peers) > 0 {
		return slices.Sorted(slices.Values(seen.peers))[(len(seen.peers)-1)/2], true, true
	}
	to, majority := s.byWalls(seen)
	if to.sub(s.candidate).Abs() > tolerance {
		s.candidate, s.since = to, seen.uptime
	}
	return to, seen.uptime-s.since >= waitFor(to.sub(current), majority), majority
}

// byWalls returns the latest time that a majority of the wall clocks has reached or, with no
// majority, that all have. Those behind the floor are evidently wrong, and have no say.
func (s *starter) byWalls(seen clocks) (to origin, majority bool) {
	walls := slices.DeleteFunc(slices.Sorted(slices.Values(seen.walls)), func(wall origin) bool { return wall.add(tolerance) < s.floor })
	switch {
	case len(walls) >= seen.quorum:
		return max(walls[len(walls)-seen.quorum], s.floor), true
	case len(seen.walls)-len(walls) >= seen.quorum:
		return s.floor, true
	case len(walls) > 0:
		return max(walls[0], s.floor), false
	}
	return s.floor, false
}

func waitFor(outage time.Duration, majority bool) time.Duration {
	switch {
	case outage <= briefOutage:
		return 0
	case !majority:
		return minorityWait
	case outage <= longOutage:
		return outageWait
	}
	return longOutageWait
}
