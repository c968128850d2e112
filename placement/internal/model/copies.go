package model

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

const (
	// A copy's nominal time is copyRounds for its changes of membership, plus the time for its bytes.
	copyRounds         = 250 * time.Millisecond
	copyBytesPerSecond = 32 << 20
	// Copies are taken to be firstSlowness times slower than that until one has been timed. One that hung
	// counts as no slower than maxSlowness.
	firstSlowness, maxSlowness = 2, 12
	// A replica of up to smallBytes costs little more than an empty one. One of a few MiB makes its new node
	// flush and compact, which takes seconds if that node is short of CPU.
	smallBytes = 256 << 10
)

// copyTimes learns how long a replica takes to copy. That depends far more on how busy the nodes are
// than on anything that could be known beforehand.
type copyTimes struct {
	slowness float64
	running  map[keyspace.PartitionID]runningCopy
}

type runningCopy struct {
	began   time.Time
	nominal time.Duration
}

// likelyBytes returns the partition's size, or the guess at it while a new piece has not been counted.
func (p *Partition) likelyBytes() int64 {
	if p.predicted && p.Bytes() == 0 {
		return p.guessedBytes
	}
	return p.Bytes()
}

// IsSmall reports whether the partition holds so little that copying its data costs next to nothing.
func (p *Partition) IsSmall() bool { return p.likelyBytes() <= smallBytes }

func nominalCopyTime(p *Partition) time.Duration {
	return copyRounds + time.Duration(float64(p.likelyBytes())/copyBytesPerSecond*float64(time.Second))
}

// watch times the copies that have ended since the last pass, and returns the slowness.
func (t *copyTimes) watch(c *Cluster) float64 {
	ended := t.running
	t.running = map[keyspace.PartitionID]runningCopy{}
	for _, p := range c.partitions {
		switch last, seen := ended[p.ID]; {
		case p.step != nil && p.step.Copies() && seen:
			t.running[p.ID] = last
		case p.step != nil && p.step.Copies():
			t.running[p.ID] = runningCopy{c.Now.Add(-c.elapsed), nominalCopyTime(p)}
		case seen:
			t.slowness += (min(c.Since(last.began).Seconds()/last.nominal.Seconds(), maxSlowness) - t.slowness) / 4
		}
	}
	return t.slowness
}

// CopyTime returns how long moving one of a partition's replicas is likely to take.
func (c *Cluster) CopyTime(p *Partition) time.Duration {
	return time.Duration(c.slowness * float64(nominalCopyTime(p)))
}
