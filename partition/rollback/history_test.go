package rollback

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/storage/raftlog"
)

// disk is a data directory, with every position that it has really been at.
type disk struct {
	history history
	synced  raftlog.Sequence
	reached map[Position]bool
}

func (d disk) copy() disk {
	reached := map[Position]bool{}
	for p := range d.reached {
		reached[p] = true
	}
	return disk{d.history, d.synced, reached}
}

func TestAHistoryHoldsExactlyThePositionsThatItsDiskWasAt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var random uint32
		var seen []Position
		d := disk{reached: map[Position]bool{}}
		write := func() {
			d.synced++
			p := Position{d.history.current().ID, d.synced}
			d.reached[p], seen = true, append(seen, p)
		}
		start := func() {
			random++
			d.history = d.history.next(random, 0, d.synced+1)
			write()
		}
		start()
		copies := []disk{d.copy()}
		t.Repeat(map[string]func(*rapid.T){
			"write":   func(*rapid.T) { write() },
			"restart": func(*rapid.T) { start() },
			"copy":    func(*rapid.T) { copies = append(copies, d.copy()) },
			"roll back": func(t *rapid.T) {
				d = copies[rapid.IntRange(0, len(copies)-1).Draw(t, "copy")].copy()
				start()
			},
			"": func(t *rapid.T) {
				for _, p := range seen {
					if d.history.holds(p, d.synced) != d.reached[p] {
						t.Fatalf("%+v, synced to %d, is wrong about %+v", d.history, d.synced, p)
					}
				}
			},
		})
	})
}

func TestAHistoryIsBoundedAndAccusesNobodyOfWhatItForgot(t *testing.T) {
	h := history{}.next(0, 0, 1)
	oldest := Position{h.current().ID, 1}
	for run := range raftlog.Sequence(3 * maxRuns) {
		h = h.next(0, 0, run+2)
	}
	if len(h) > maxRuns || !h.holds(oldest, 0) || h.holds(Position{Run: h.current().ID + 1}, 0) {
		t.Errorf("the history has %d runs, from %+v", len(h), h[0])
	}
}
