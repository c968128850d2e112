package syncx

import "time"

const (
	// A shorter rest is not worth a timer.
	leastRest = 500 * time.Microsecond
	// A longer round counts as this long, so that one outage is soon forgotten.
	longestRound = 20 * time.Millisecond
)

// Pacer spaces the rounds of one loop, which keeps batches large on a machine that is short of CPU.
// The zero value is ready.
//
// A loop that has one batch under way, and sends what came meanwhile as the next, needs no
// timer. But where rounds are now quick and now stalled, as under a CPU quota, the quick ones
// spend the quota on tiny batches and so cause the stalls. Spacing rounds by the time that
// they usually take breaks that circle. Where rounds are steadily quick, nothing ever waits.
type Pacer struct{ usual time.Duration }

// Rest takes how long a round took, and returns how long to wait before the next.
func (p *Pacer) Rest(took time.Duration) time.Duration {
	rest := p.usual - took
	p.usual += (min(took, longestRound) - p.usual) / 8
	if rest < leastRest {
		return 0
	}
	return rest
}
