package consensus

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

func TestIdleLeaderChecksAFollowersLogSeldomUnlessALinkChanges(t *testing.T) {
	withRunning(t, three, func(c *cluster) {
		follower := c.followers()[0]
		var appends atomic.Int32
		c.tamper(func(to keyspace.NodeID, m *peerpb.Message) {
			if to == follower.ID && m.GetAppend() != nil {
				appends.Add(1)
			}
		})
		if time.Sleep(recheckInterval - time.Second); appends.Load() != 0 {
			c.t.Errorf("an idle leader sent %d appends", appends.Load())
		}
		if time.Sleep(time.Second + 2*idleAppendInterval); appends.Swap(0) != 1 {
			c.t.Error("the log was not checked once when that was due")
		}
		follower.crash()
		c.start(follower.ID)
		if time.Sleep(2 * idleAppendInterval); appends.Load() != 1 {
			c.t.Errorf("a follower that restarted was checked %d times", appends.Load())
		}
	})
}

func TestAWaitForProgressSeesAFollowerComeAlive(t *testing.T) {
	withRunning(t, three, func(c *cluster) {
		followers, follower := c.leader().group().Followers, c.followers()[0].ID
		c.isolated.Store(uint64(follower))
		var keepsUp atomic.Bool
		go func() {
			keepsUp.Store(followers.AwaitProgress(c.t.Context(), func() bool { return followers.KeepsUp(member(follower)) }))
		}()
		synctest.Wait()
		c.isolated.Store(0)
		if time.Sleep(2 * TickInterval); !keepsUp.Load() {
			c.t.Error("the wait goes on, though the follower is back and lacks nothing")
		}
	})
}

func TestARepeatedHeartbeatKeepsALeaderOnlyWhileNothingChanges(t *testing.T) {
	withOneOfThree(t, func(c *cluster, n *testNode) {
		n.append(2, &peerpb.Append{PreviousIndex: born, PreviousTerm: 1})
		g, heartbeat := n.group(), &peerpb.GroupHeartbeat{Term: 2}
		repeat := g.Heartbeats.Receive(member(2), heartbeat)
		if time.Sleep(time.Millisecond); !repeat.Takes(heartbeat, c.Uptime()) || g.Heartbeats.Leaderless() != 0 {
			c.t.Error("a repeat did not count as word from the leader")
		}
		if repeat.Takes(&peerpb.GroupHeartbeat{Term: 2, Commit: born + 1}, c.Uptime()) {
			c.t.Error("a new commit index was taken for a repeat")
		}
		if repeat.Takes(heartbeat, c.Uptime()+repeatLife) {
			c.t.Error("raft would never hear from the leader again")
		}
		if g.Elections.raiseTerm(3); repeat.Takes(heartbeat, c.Uptime()) {
			c.t.Error("a deposed leader would not be told of the new term")
		}
	})
}
