package main

import (
	"os"
	"runtime/debug"

	"github.com/heatsink-kv/heatsink/internal/settings"
)

const defaultMemoryBytes = 768 << 20

// byteSize is a flag such as 768MiB.
type byteSize int64

func (s *byteSize) Type() string   { return "size" }
func (s *byteSize) String() string { return settings.FormatBytes(int64(*s)) }

func (s *byteSize) Set(text string) error {
	bytes, err := settings.ParseBytes(text)
	*s = byteSize(bytes)
	return err
}

// limitMemory has the collector work as little as the budget allows: rarely while
// there is room, and as often as it must near the limit. GOMEMLIMIT and GOGC win.
func limitMemory(budgetBytes int64) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(int64(runtimeShare * float64(budgetBytes)))
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(400)
	}
}
