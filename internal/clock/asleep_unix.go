//go:build linux || darwin

package clock

import (
	"time"

	"golang.org/x/sys/unix"
)

// timeAsleep returns for how long the machine has been suspended since it booted. A pause
// between the two readings makes that too low, never too high.
func timeAsleep() time.Duration {
	var total, awake unix.Timespec
	if unix.ClockGettime(clockWithSleep, &total) != nil || unix.ClockGettime(clockWithoutSleep, &awake) != nil {
		return 0
	}
	return max(time.Duration(total.Nano()-awake.Nano()), 0)
}
