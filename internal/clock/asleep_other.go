//go:build !linux && !darwin

package clock

import "time"

// timeAsleep is not known here.
func timeAsleep() time.Duration { return 0 }
