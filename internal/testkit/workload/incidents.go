package workload

import "time"

const (
	rewriteInterval = 100 * time.Millisecond
	hotspotStay     = 20 * time.Second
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
	hotKey := func(at time.Duration) int { return percentile(keys, hotKeyPart+stride*int(at/hotspotStay)) }
	hotRange := func(at time.Duration) int { return percentile(keys, hotRangePart+stride*int(at/hotspotStay)) }
	return traffic{
		next: func(c *caller) error {
			switch draw := c.random.IntN(100); {
			case draw < 45:
				return c.read(c.keyIn(hotKey(c.due), 1))
			case draw < 90:
				return c.readOrWrite(c.keyIn(hotRange(c.due), keys/100), 50)
			}
			return c.read(c.anyKey())
		},
		side:         func(c *caller) error { return c.write(c.keyIn(hotKey(c.due), 1)) },
		sideInterval: rewriteInterval,
		stay:         hotspotStay,
		hotFirst:     hotKey(0),
		hotCount:     1,
	}
}
