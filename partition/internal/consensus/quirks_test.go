package consensus

import (
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

var three = []keyspace.NodeID{1, 2, 3}

// withOneOfThree runs one replica. The test plays the other two by hand.
func withOneOfThree(t *testing.T, test func(*cluster, *testNode)) {
	withCluster(t, three, func(c *cluster) { test(c, c.start(1)) })
}

func entries(term uint64, values ...string) (entries []*peerpb.LogEntry) {
	for _, value := range values {
		entries = append(entries, &peerpb.LogEntry{Term: term, Data: []byte(value)})
	}
	return entries
}

func (n *testNode) append(term keyspace.Term, a *peerpb.Append) {
	n.cluster.t.Helper()
	if _, answer := n.group().receiveAppend(member(2), term, a); !answer.Ok {
		n.cluster.t.Fatalf("the append after entry %d was refused: %v", a.PreviousIndex, answer)
	}
}

func TestCommitIndexCoversOnlyEntriesThatWereChecked(t *testing.T) {
	withOneOfThree(t, func(c *cluster, n *testNode) {
		n.append(2, &peerpb.Append{PreviousIndex: born, PreviousTerm: 1, Entries: entries(2, "kept", "overruled")})

		// The next leader has committed another entry at the second index.
		n.append(3, &peerpb.Append{PreviousIndex: born + 1, PreviousTerm: 2, Commit: born + 2})
		n.group().Heartbeats.passToRaft(member(2), 3, born+2)
		synctest.Wait()
		if commit := n.group().raft().CommitIndex(); commit != born+1 {
			c.t.Errorf("entry %d counts as committed, want %d", commit, born+1)
		}

		n.append(3, &peerpb.Append{PreviousIndex: born + 1, PreviousTerm: 2, Commit: born + 2, Entries: entries(3, "right")})
		c.eventually("the right entry is applied", func() bool { return slices.Equal(n.state.Load().values, []string{"kept", "right"}) })
	})
}

func TestEntryWhoseHeartbeatCameFirstIsAppliedWithoutAnother(t *testing.T) {
	withOneOfThree(t, func(c *cluster, n *testNode) {
		n.append(2, &peerpb.Append{PreviousIndex: born, PreviousTerm: 1})
		n.group().Heartbeats.Receive(member(2), &peerpb.GroupHeartbeat{Term: 2, Commit: born + 1})
		synctest.Wait()
		n.append(2, &peerpb.Append{PreviousIndex: born, PreviousTerm: 1, Entries: entries(2, "late")})
		if synctest.Wait(); !slices.Equal(n.state.Load().values, []string{"late"}) {
			c.t.Errorf("it has applied %q", n.state.Load().values)
		}
	})
}

func TestRaftsOwnElectionCanGetAPreVote(t *testing.T) {
	withOneOfThree(t, func(c *cluster, n *testNode) {
		if _, answer := n.group().receiveVote(member(2), 2, &peerpb.Vote{Stage: peerpb.Vote_STAGE_PRE_VOTE, LastIndex: born, LastTerm: 1}); !answer.Ok {
			c.t.Error("a voter with as good a log was refused")
		}
	})
}

func TestVoteGoesToACandidateThatTheLogDoesNotListYet(t *testing.T) {
	withOneOfThree(t, func(c *cluster, n *testNode) {
		if _, answer := n.group().receiveVote(member(4), 2, &peerpb.Vote{Stage: peerpb.Vote_STAGE_VOTE, LastIndex: born + 2, LastTerm: 1}); !answer.Ok {
			c.t.Error("a new voter with a longer log was refused")
		}
	})
}

func TestLateTimeoutNowStartsNoElection(t *testing.T) {
	withOneOfThree(t, func(c *cluster, n *testNode) {
		n.append(5, &peerpb.Append{PreviousIndex: born, PreviousTerm: 1})
		starts := func(term uint64) bool {
			_, answer := n.group().Receive(member(2), &peerpb.Message{Term: term, Body: &peerpb.Message_TimeoutNow{}})
			return answer.Ok
		}
		if starts(4) || !starts(5) {
			c.t.Error("only the present term's leader may hand over")
		}
	})
}

func TestReplicaThatLostAnElectionCanBeHandedTheLead(t *testing.T) {
	withOneOfThree(t, func(c *cluster, n *testNode) {
		n.append(5, &peerpb.Append{PreviousIndex: born, PreviousTerm: 1})
		g := n.group()
		g.Elections.Campaign()
		c.eventually("it campaigns in term 6", func() bool { return g.Term() == 6 })
		n.append(6, &peerpb.Append{PreviousIndex: born, PreviousTerm: 1})

		g.Receive(member(2), &peerpb.Message{Term: 6, Body: &peerpb.Message_TimeoutNow{}})
		if g.Term() == 6 {
			c.t.Error("it still waits for the votes of the election that it lost")
		}
	})
}

func TestPollIsWonOverLinksThatAreSlowerThanItsFirstWait(t *testing.T) {
	withRunning(t, three, func(c *cluster) {
		var preVoted atomic.Bool
		c.route.Store(new(func(_, _ keyspace.NodeID, m *peerpb.Message) []time.Duration {
			switch m.GetVote().GetStage() {
			case peerpb.Vote_STAGE_POLL:
				return []time.Duration{shortestPoll + 50*time.Millisecond}
			case peerpb.Vote_STAGE_PRE_VOTE:
				preVoted.Store(true)
			}
			return []time.Duration{time.Millisecond}
		}))
		c.leader().crash()
		if c.commit("after"); preVoted.Load() {
			c.t.Error("the election was left to raft's own timer")
		}
	})
}

func TestIdleGroupSendsNoRaftHeartbeatsAndKeepsItsLeader(t *testing.T) {
	withRunning(t, three, func(c *cluster) {
		leader := c.leader().group()
		term := leader.Term()
		time.Sleep(3 * raftTimeout) // a replica that lost the first election tries one pre-vote
		c.tamper(func(_ keyspace.NodeID, m *peerpb.Message) {
			if a := m.GetAppend(); a != nil && a.PreviousIndex == 0 || m.GetVote() != nil {
				c.t.Errorf("an idle group sent %v", m)
			}
		})
		time.Sleep(3 * raftTimeout)
		if now, leading := leader.LeadingTerm(); !leading || now != term {
			c.t.Errorf("it leads: %t; its term went from %d to %d", leading, term, now)
		}
	})
}

func TestAppendToAnAbsentPeerWaitsInsteadOfBackingOff(t *testing.T) {
	withRunning(t, three, func(c *cluster) {
		away := c.followers()[0]
		away.crash()
		c.commit("meanwhile")

		// Raft would wait up to ten seconds after a failure, so it must never see one.
		g, errs := c.leader().group(), make(chan error, 1)
		go func() {
			request := &raft.AppendEntriesRequest{Term: uint64(g.Term()), PrevLogEntry: born, PrevLogTerm: 1}
			errs <- g.outbox().AppendEntries(serverID(member(away.ID)), "", request, new(raft.AppendEntriesResponse))
		}()
		c.commit("last")
		time.Sleep(time.Minute)
		back := c.start(away.ID)
		first := back.group()
		time.Sleep(time.Second)
		if err, values := <-errs, back.state.Load().values; err != nil || !slices.Contains(values, "last") {
			c.t.Errorf("the append gave %v, and a second after its return the peer has %v", err, values)
		}
		if back.group() != first {
			c.t.Error("a short absence cost a snapshot")
		}
	})
}

func TestRemovalThatReachesNoOtherVoterLeavesThemAbleToElect(t *testing.T) {
	withRunning(t, []keyspace.NodeID{1, 2, 3, 4}, func(c *cluster) {
		leader, leaving := c.leader(), c.followers()[0]
		var lost atomic.Int32
		c.tamper(func(to keyspace.NodeID, m *peerpb.Message) {
			isRemoval := func(entry *peerpb.LogEntry) bool { return raft.LogType(entry.Type) == raft.LogConfiguration }
			if to != leaving.ID && slices.ContainsFunc(m.GetAppend().GetEntries(), isRemoval) {
				m.ToReplica = 0
				lost.Add(1)
			}
		})
		go func() { _, _ = leader.group().Remove(member(leaving.ID)) }() // it never commits
		c.eventually("the leader has tried several times", func() bool { return lost.Load() >= 8 })
		leader.crash()
		c.commit("after")
	})
}

func TestLearnersPollHoldsUpNoVoter(t *testing.T) {
	withRunning(t, []keyspace.NodeID{1}, func(c *cluster) {
		learner := c.start(2)
		if _, err := c.leader().group().AddLearner(member(2)); err != nil {
			c.t.Fatal(err)
		}
		c.settle()
		var poll atomic.Pointer[peerpb.Vote]
		c.tamper(func(_ keyspace.NodeID, m *peerpb.Message) { poll.CompareAndSwap(nil, m.GetVote()) })
		learner.group().Elections.poll()
		if got := poll.Load(); got == nil || got.LastIndex != 0 || got.LastTerm != 0 {
			c.t.Errorf("the learner's poll is %v, want one that no voter would yield to", got)
		}
	})
}

// Raft's goroutines run before NewRaft has returned, so they may append before Start has stored its result.
func TestLogStoresWhatRaftAppendsWhileItIsBeingStarted(t *testing.T) {
	withOneOfThree(t, func(c *cluster, n *testNode) {
		log := NewGroup(n.ctx, &n.Node, Config{Partition: 2, Replica: 1}).log
		if err := log.StoreLogs([]*raft.Log{{Index: 1, Term: 1, Type: raft.LogCommand, Data: []byte("melon")}}); err != nil || log.early.Load() != nil {
			c.t.Errorf("the append failed or returned before its sync (%v)", err)
		}
		var stored raft.Log
		if err := log.GetLog(1, &stored); err != nil || string(stored.Data) != "melon" {
			c.t.Errorf("the log has %q (%v)", stored.Data, err)
		}
	})
}

// A new leader's first append may hold no entry, and then checks nothing beyond its own log.
func TestTailThatARollbackLeftBehindIsKeptAfterAnEmptyAppend(t *testing.T) {
	withOneOfThree(t, func(c *cluster, n *testNode) {
		n.append(2, &peerpb.Append{PreviousIndex: born, PreviousTerm: 1, Entries: entries(2, "shared", "acknowledged")})
		time.Sleep(time.Millisecond)
		n.provedAt.Store(int64(n.group().uptime()))
		time.Sleep(time.Millisecond)

		n.append(3, &peerpb.Append{PreviousIndex: born + 1, PreviousTerm: 2})
		if n.group().comparer.checkAppend(3, &peerpb.Append{PreviousIndex: born + 1, PreviousTerm: 2, Entries: entries(3, "other")}) == nil {
			c.t.Error("the end of the log would be overwritten")
		}
	})
}
