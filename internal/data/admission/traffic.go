package admission

import "time"

// traffic counts operations, and turns the counts into rates over about a second.
type traffic struct {
	admitted, refused         float64
	admittedRate, refusedRate float64
}

func (t *traffic) tick(elapsed time.Duration) {
	weight := min(1, 1.5*elapsed.Seconds())
	t.admittedRate += weight * (max(0, t.admitted)/elapsed.Seconds() - t.admittedRate)
	t.refusedRate += weight * (t.refused/elapsed.Seconds() - t.refusedRate)
	t.admitted, t.refused = 0, 0
}
