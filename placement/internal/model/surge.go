package model

import (
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

const (
	// A surge is one partition suddenly gaining surgeShare of the cluster's heat.
	surgeShare = 0.15
	// A surge begins an incident if there has been none for surgeMemory. It also does if the last
	// incident is shortestStay old, unless the partition was split or moved for about as much load.
	surgeMemory  = 10 * time.Second
	shortestStay = 3 * time.Second
	// Sharing heat out slows its nodes for a few seconds, and pays only if the heat stays for payingStay.
	payingStay = 8 * time.Second
	// SurgeWait is how long an incident must last before anything is done about it.
	SurgeWait = 500 * time.Millisecond
)

// incident is the heat that the last believed surge brought.
type incident struct {
	began     time.Time
	partition keyspace.PartitionID
	// lastStay is how long the incident before it lasted, until this one began.
	lastStay time.Duration
	// surgedAt is when any partition's load last surged.
	surgedAt time.Time
}

// noteSurge takes in a surge of a partition to some load. If that begins an incident, all estimates follow
// the reports until those no longer cover the time before it, and the incident inherits none of the longer
// waits that the last one caused. Heat that keeps coming back to the same places is averaged instead.
func (h *History) noteSurge(c *Cluster, surging *Partition, load Load) {
	last, isBack := h.incident, surging.placed && load.Sum() < 1.5*surging.peak
	if h.incident.surgedAt = c.Now; c.Since(last.surgedAt) < surgeMemory && (c.Since(last.began) < shortestStay || isBack) {
		return
	}
	h.incident = incident{began: c.Now, partition: surging.ID, lastStay: c.Since(last.began), surgedAt: c.Now}
	for _, p := range c.partitions {
		p.steadySince, p.surprisedAt = c.Now.Add(hotspot.RecentWindow), time.Time{}
	}
	for _, n := range c.nodes {
		n.pressure = pressure{}
	}
	h.baseline.noteIncident()
}

// IncidentAge returns how long ago a surge last began an incident. That is very long if none has.
func (c *Cluster) IncidentAge() time.Duration { return c.Since(c.incident.began) }

// IsSurging reports whether an incident has only just begun.
func (c *Cluster) IsSurging() bool { return c.IncidentAge() < surgeMemory }

// HasSurged reports whether it was this partition's load that began the last incident.
func (c *Cluster) HasSurged(p *Partition) bool { return p.ID == c.incident.partition }

// ReportsPredateSurge reports whether some node's figures still cover the time before a new incident. A node
// whose load has gone elsewhere then looks busy. It takes a surge about SurgeWait to show.
func (c *Cluster) ReportsPredateSurge() bool {
	return c.IncidentAge() < shortestStay && slices.ContainsFunc(c.usable, func(n *Node) bool {
		at, ok := c.Load.Reported(n.ID)
		return ok && at.Sub(c.incident.began) < hotspot.RecentWindow-SurgeWait
	})
}

// FleetingStay returns how long the last heat stayed if that was brief, and the present heat has not yet
// clearly outlasted it. It is then likely to move on too. Otherwise FleetingStay returns 0.
func (c *Cluster) FleetingStay() time.Duration {
	if stay := c.incident.lastStay; stay < payingStay && c.IncidentAge() < stay*3/2 {
		return stay
	}
	return 0
}
