package partition

import "testing"

func TestOnlyAVoterWithAllAcknowledgedWritesHasCaughtUp(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	learner := l.start(4)
	l.put("k", "old")
	follower := l.followers("k")[0]
	id := follower.owner("k").ID()
	l.change("k", addLearner(4))
	l.settle("k")
	if learner.CaughtUp(t.Context(), id) {
		t.Error("a learner counts as caught up")
	}

	l.tamper(hideCommit)
	l.put("k", "new")
	l.eventually("the follower catches up", func() bool { return follower.CaughtUp(t.Context(), id) })
	if got := follower.stored("k"); got != "new" {
		t.Errorf("it has caught up, and holds %q", got)
	}

	for _, n := range l.up() {
		if n != follower {
			l.crash(n)
		}
	}
	if follower.CaughtUp(t.Context(), id) {
		t.Error("it counts as caught up with no leader to ask")
	}
}
