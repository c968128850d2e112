package workload

import "time"

// DefaultStay is how long a moving hot spot stays in one place.
const DefaultStay = 20 * time.Second

const (
	rewriteInterval = 100 * time.Millisecond
	// Of the hundred equal parts of the keys, those in which incidents begin.
	hotKeyPart, hotRangePart = 62, 37
)

// percentile returns the first key of one of the hundred equal parts of the keys.
func percentile(keys, part int) int { return keys / 100 * (part % 100) }

func viralItem(keys int) traffic {
	hot := percentile(keys, hotKeyPart)
	return traffic{
		next: func(c *caller) error {
			if c.chance(90) {
				return c.read(c.keyIn(hot, 1))
			}
			return c.read(c.anyKey())
		},
		side:         func(c *caller) error { return c.write(c.keyIn(hot, 1)) },
		sideInterval: rewriteInterval,
		hotFirst:     hot,
		hotCount:     1,
	}
}

func badBoundary(keys int) traffic {
	first, count := percentile(keys, hotRangePart), keys/100
	return traffic{
		next:     func(c *caller) error { return c.readOrWrite(c.keyIn(first, count), 50) },
		hotFirst: first,
		hotCount: count,
	}
}

// movingHotspot sends 45% of its load to a key like viral-item's, 45% to a range
// like bad-boundary's, and reads any key with the rest.
func movingHotspot(keys int) traffic {
	const stride = 29 // shares no factor with 100, so every part has its turn
	at := func(c *caller, firstPart int) int {
		moves := max(0, c.due-time.Duration(c.run.onset.Load())) / c.run.options.Stay
		return percentile(keys, firstPart+stride*int(moves%100))
	}
	return traffic{
		next: func(c *caller) error {
			switch draw := c.random.IntN(100); {
			case draw < 45:
				return c.read(c.keyIn(at(c, hotKeyPart), 1))
			case draw < 90:
				return c.readOrWrite(c.keyIn(at(c, hotRangePart), keys/100), 50)
			}
			return c.read(c.anyKey())
		},
		side:         func(c *caller) error { return c.write(c.keyIn(at(c, hotKeyPart), 1)) },
		sideInterval: rewriteInterval,
		moves:        true,
		hotFirst:     percentile(keys, hotKeyPart),
		hotCount:     1,
	}
}
