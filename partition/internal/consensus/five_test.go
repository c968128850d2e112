package consensus

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

var five = []keyspace.NodeID{1, 2, 3, 4, 5}

// startQuiet runs some voters, which poll only when the test says so.
func (c *cluster) startQuiet(ids ...keyspace.NodeID) {
	for _, id := range ids {
		c.start(id).group().Elections.HoldPolls(time.Hour)
	}
}

func TestOnlyOneOfTwoPollsAtOnceAmongFiveStartsAnElection(t *testing.T) {
	withCluster(t, five, func(c *cluster) {
		c.startQuiet(1, 2, 3, 4)
		// Each of the two is the first to reach one other voter, so an election of both would be a tie.
		c.route.Store(new(func(from, to keyspace.NodeID, _ *peerpb.Message) []time.Duration {
			if from == 1 && to != 3 || from == 2 && to != 4 {
				return []time.Duration{2 * time.Millisecond}
			}
			return []time.Duration{time.Millisecond}
		}))
		for _, n := range c.up()[:2] {
			n.group().Elections.HoldPolls(0)
			n.group().Elections.PollIfDue()
		}
		if term := c.leader().group().Term(); term != 2 {
			c.t.Errorf("the first leader has term %d, so an election was lost", term)
		}
	})
}

func TestAVoterThatReachesTooFewOfFiveHoldsUpNoPoll(t *testing.T) {
	withCluster(t, five, func(c *cluster) {
		c.startQuiet(1, 2)
		other := c.node(2).group().Elections
		held := other.pollAfter.Load()
		if c.node(1).group().Elections.poll(); other.pollAfter.Load() != held {
			c.t.Error("a poll that could not be won has put off the other voter's")
		}
	})
}

func TestOneFollowersRequestConfirmsNoReadIndexAmongFive(t *testing.T) {
	withRunning(t, five, func(c *cluster) {
		leader, follower := c.leader(), c.followers()
		request := &peerpb.Message{Term: uint64(leader.group().Term()), FromReplica: 1}
		synctest.Wait()
		// A new leader may still be applying the changes that took the group from three voters to five.
		lagging := &State{Applied: born, AppliedTerm: 1}
		lagging.Replicas = []keyspace.Replica{member(leader.ID), member(follower[0].ID), member(follower[1].ID)}
		for _, state := range []*State{nil, lagging} {
			leader.stale.Store(state)
			if _, ok := leader.group().Reads.IndexConfirmedBy(follower[0].ID, request); ok {
				c.t.Errorf("with the earlier state %v, two of five voters confirmed a read index", state)
			}
		}
	})
}
