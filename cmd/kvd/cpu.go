package main

import (
	"context"
	"math"
	"runtime"
	"time"

	"go.uber.org/automaxprocs/maxprocs"
)

// followCPUQuota keeps the number of running threads within the cgroup's CPU quota, as that
// changes. Go does so too, but never goes below two; on less than one core, the second thread
// spends a good part of the quota on looking for work. GOMAXPROCS wins.
func followCPUQuota(ctx context.Context) {
	ticker := time.NewTicker(2 * time.Second)
	defer ticker.Stop()
	for wasLimited := false; ; {
		limited := false
		_, err := maxprocs.Set(maxprocs.RoundQuotaFunc(func(cores float64) int {
			limited = true
			return min(int(math.Ceil(cores)), runtime.NumCPU())
		}))
		if err != nil { // there are no cgroups to follow
			return
		}
		if wasLimited && !limited {
			runtime.SetDefaultGOMAXPROCS()
		}
		wasLimited = limited
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}
