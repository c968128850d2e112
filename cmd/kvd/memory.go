package main

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/input"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const defaultMemoryBytes = 768 << 20

// byteSize is a flag such as 768MiB.
type byteSize int64

func (s *byteSize) Type() string   { return "size" }
func (s *byteSize) String() string { return settings.FormatBytes(int64(*s)) }

func (s *byteSize) Set(text string) error {
	bytes, err := input.Size(text)
	*s = byteSize(bytes)
	return err
}

// limitMemory sets the garbage collector's memory limit and pace, unless GOMEMLIMIT or GOGC does.
func limitMemory(ctx context.Context, budgetBytes int64) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(int64(runtimeShare * float64(budgetBytes)))
	}
	if os.Getenv("GOGC") == "" {
		go paceCollector(ctx, budgetBytes)
	}
}

// paceCollector adjusts the garbage collector's pace once a second, and returns the garbage of a
// busy spell to the operating system when the spell is over.
func paceCollector(ctx context.Context, budgetBytes int64) {
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	var spell busySpell
	for percent, before := idlePercent, int64(0); syncx.Sleep(ctx, time.Second); {
		metrics.Read(samples)
		allocated, live := int64(samples[0].Value.Uint64()), int64(samples[1].Value.Uint64())
		if wanted := collectorPercent(allocated-before, live, budgetBytes); wanted != percent {
			percent = wanted
			debug.SetGCPercent(percent)
		}
		if spell.ends(allocated - before) {
			debug.FreeOSMemory()
		}
		before = allocated
	}
}

// busySpell notices when a busy node has gone quiet. Go would keep that node's garbage for minutes,
// because it collects and returns memory at the pace at which the program allocates.
type busySpell struct{ secondsLeft int }

// ends takes the bytes allocated in one second. It reports true once, quietSeconds after the last busy one.
func (s *busySpell) ends(bytesPerSecond int64) bool {
	if bytesPerSecond > busyBytesPerSecond {
		s.secondsLeft = quietSeconds
		return false
	}
	last := s.secondsLeft == 1
	s.secondsLeft = max(s.secondsLeft-1, 0)
	return last
}

const (
	idlePercent, busyPercent = 100, 400
	busyBytesPerSecond       = 4 << 20
	// quietSeconds keeps a short pause in the load from costing a collection.
	quietSeconds = 5
	// garbageShare is the most of --memory that garbage may take before it is collected.
	garbageShare = 0.2
)

// collectorPercent returns the GOGC for a node. A busy node uses more memory in return for fewer
// collections. An idle node would gain nothing from that, and would appear to need five times its memory.
//
// GOGC is a share of the live heap, most of which can be caches: the record cache and, without cgo,
// Pebble's too. They hold no pointers and so cost a collection nothing. Without the bound on garbage,
// each byte that they gain would add five bytes to the process.
func collectorPercent(bytesPerSecond, liveBytes, budgetBytes int64) int {
	percent := idlePercent
	if bytesPerSecond > busyBytesPerSecond {
		percent = busyPercent
	}
	const step = 5 // each change stops the world for a moment
	bound := int(100*garbageShare*float64(budgetBytes)/float64(max(liveBytes, 1<<20))) / step * step
	return min(percent, max(bound, step))
}
