package admission

import (
	"testing"
	"time"
)

func TestTheWindowGrowsPastWhatIsStuckButNotPastWhatIsSlow(t *testing.T) {
	fast, slow := []time.Duration{time.Millisecond}, []time.Duration{500 * time.Millisecond}
	for name, story := range map[string]struct {
		ticks [][]time.Duration
		want  work
	}{
		"prompt":        {[][]time.Duration{fast, fast}, 4 * narrowestWindow},
		"stuck":         {[][]time.Duration{fast, nil, nil}, 8 * narrowestWindow},
		"slow in lumps": {[][]time.Duration{slow, nil, slow, nil, nil, slow, nil}, narrowestWindow},
		"slow to stuck": {[][]time.Duration{slow, nil, nil, nil, nil}, 2 * narrowestWindow},
	} {
		s, window := new(sizer), narrowestWindow
		for _, took := range story.ticks {
			window = s.resize(window, tickInterval, took, true)
		}
		if window != story.want {
			t.Errorf("%s: the window is %d; want %d", name, window, story.want)
		}
	}
}
