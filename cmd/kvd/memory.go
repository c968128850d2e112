package main

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/input"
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
		go paceCollector(ctx)
	}
}

// paceCollector lets a busy node use more memory in return for fewer collections. An idle node
// would gain nothing from that, and would appear to need five times its memory.
func paceCollector(ctx context.Context) {
	const (
		idlePercent, busyPercent = 100, 400
		busyBytesPerSecond       = 4 << 20
	)
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	percent, before := idlePercent, uint64(0)
	for seconds := time.Tick(time.Second); ; {
		select {
		case <-seconds:
		case <-ctx.Done():
			return
		}
		metrics.Read(allocated)
		wanted, now := idlePercent, allocated[0].Value.Uint64()
		if now-before > busyBytesPerSecond {
			wanted = busyPercent
		}
		if before = now; wanted != percent {
			percent = wanted
			debug.SetGCPercent(percent)
		}
	}
}
