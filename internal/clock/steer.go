package clock

import (
	"slices"
	"time"
)

const (
	// The time runs fast or slow by at most one part in slewShare. That is less than the margin
	// on a request_id's ten minutes.
	slewShare = 100
	// stepBackWait outlasts the old reports that arrive after a pause, which all seem behind.
	stepBackWait = 5 * time.Second
)

// steerer keeps a running node's time near its peers', and all of them near the wall clocks.
type steerer struct {
	// last is the uptime of the last call, and aheadSince that at which the node was first found
	// ahead of its peers, or 0.
	last, aheadSince time.Duration
}

// steer returns the corrected time. It steps only to a time that other nodes go by already.
func (s *steerer) steer(own origin, seen clocks) origin {
	slew := min(seen.uptime-s.last, readingLife) / slewShare
	byWalls, byPeers := pull(own, seen.walls, seen.quorum), pull(own, append(seen.peers, own), seen.quorum)
	if s.last = seen.uptime; byPeers >= -tolerance {
		s.aheadSince = 0
	} else if s.aheadSince == 0 {
		s.aheadSince = seen.uptime
	}
	// A virtual machine that was paused is behind. One peer can show that if the wall clocks agree.
	behind := byPeers
	if len(seen.peers) > 0 {
		behind = max(behind, min(slices.Max(seen.peers).sub(own), byWalls))
	}
	switch {
	case behind > tolerance:
		return own.add(behind)
	case s.aheadSince != 0 && seen.uptime-s.aheadSince >= stepBackWait:
		return own.add(byPeers)
	case byWalls != 0 && byWalls.Abs() <= MaxSkew:
		return own.add(min(max(byWalls, -slew), slew))
	}
	return own.add(min(max(byPeers, -slew), slew))
}
