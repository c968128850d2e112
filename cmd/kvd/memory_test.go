package main

import (
	"runtime"
	"runtime/debug"
	"testing"
	"testing/synctest"
	"time"
)

func TestGarbageDoesNotGrowWithTheCaches(t *testing.T) {
	const busy, budget = 2 * busyBytesPerSecond, defaultMemoryBytes
	if idle, working := collectorPercent(0, 20<<20, budget), collectorPercent(busy, 20<<20, budget); idle != idlePercent || working != busyPercent {
		t.Errorf("a small heap has GOGC %d when idle and %d when busy", idle, working)
	}
	for live := int64(50 << 20); live < budget; live += 10 << 20 {
		if garbage := live * int64(collectorPercent(busy, live, budget)) / 100; garbage > budget/5 || garbage < budget/7 {
			t.Errorf("a heap of %d MiB may gather %d MiB of garbage", live>>20, garbage>>20)
		}
	}
}

func TestMemoryIsReturnedOnceAfterEachBusySpell(t *testing.T) {
	// A letter is a second: B is busy, a dot is quiet, and R is quiet and returns the memory.
	for _, seconds := range []string{"............", "BBB....R.......", "B....B....B....R", "B....R.B....R"} {
		var spell busySpell
		for i, second := range seconds {
			allocated := int64(1 << 20)
			if second == 'B' {
				allocated = 50 << 20
			}
			if got := spell.ends(allocated); got != (second == 'R') {
				t.Errorf("%s: ends = %v in second %d", seconds, got, i)
			}
		}
	}
}

func TestAQuietProcessGivesUpItsGarbage(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(idlePercent))
	synctest.Test(t, func(t *testing.T) {
		const size = 64 << 20
		var before, after runtime.MemStats
		go paceCollector(t.Context(), defaultMemoryBytes)
		garbage := make([]byte, size)
		runtime.GC()
		runtime.ReadMemStats(&before)
		runtime.KeepAlive(garbage)

		time.Sleep(2 * quietSeconds * time.Second) // on the test's own clock
		runtime.ReadMemStats(&after)
		if returned := int64(after.HeapReleased - before.HeapReleased); returned < size/2 {
			t.Errorf("of %d MiB of garbage, %d MiB were returned", size>>20, returned>>20)
		}
	})
}
