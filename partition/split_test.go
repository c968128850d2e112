package partition

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// splitInto asks for pieces that start at "g", "m" and so on, with the ids 11, 12 and so on.
func splitInto(leaders ...keyspace.NodeID) *peerpb.ChangeRequest {
	split := new(peerpb.MultiSplit)
	for i, leader := range leaders {
		split.Pieces = append(split.Pieces, &peerpb.Piece{Start: []byte(address(pieceKeys[i])), Partition: uint64(11 + i), Leader: uint64(leader)})
	}
	return &peerpb.ChangeRequest{Change: &peerpb.ChangeRequest_MultiSplit{MultiSplit: split}}
}

var pieceKeys = []string{"g", "m", "s", "w"}

// bornTerm is the term that a split reserves for a piece's first leader.
const bornTerm keyspace.Term = 2

func (l *lab) fillPieces() {
	for _, key := range pieceKeys {
		l.put(key, "before")
	}
	l.settle("a")
}

func (l *lab) wantPiecesToWork() {
	for _, key := range pieceKeys {
		l.wantValue(key, "before")
		l.put(key, "after")
		l.wantValue(key, "after")
		l.wantAgreement(key)
	}
}

func TestPiecesAreLedAsNamedWithoutAnElection(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	l.fillPieces()
	parent := l.leader("a")
	before := parent.owner("a").group.LastIndex()
	l.tamper(func(_ keyspace.NodeID, m *peerpb.Message) {
		if m.GetVote().GetStage() == peerpb.Vote_STAGE_VOTE && keyspace.Term(m.Term) == bornTerm && m.Partition != uint64(first) {
			t.Errorf("a piece asked for a vote: %v", m)
		}
	})
	response := l.change("a", splitInto(1, 2, 3, 9)) // node 9 is no member
	if keyspace.Index(response.Index) != before+1 || len(response.Routes) != 5 {
		t.Fatalf("after index %d, the split gave %v; want one entry and five routes", before, response)
	}
	for i, want := range []keyspace.NodeID{1, 2, 3, parent.id} {
		if route := keyspace.RouteFrom(response.Routes[i+1]); route.Leader != want || route.Term != bornTerm || route.Range.Start != address(pieceKeys[i]) {
			t.Errorf("piece %d is %+v; want node %d to lead", i, route, want)
		}
		l.eventually("the named node leads", func() bool { return l.leader(pieceKeys[i]).id == want })
	}
	l.wantPiecesToWork()
}

func TestANamedLeaderThatRestartsDoesNotTakeItsTermAgain(t *testing.T) {
	for _, point := range []CrashPoint{afterSplit, pieceStarted} {
		t.Run(string(point), func(t *testing.T) {
			l := startLab(t, 1, 2, 3)
			l.fillPieces()
			named := l.followers("a")[0]
			l.crashAt(named, point)
			l.change("a", splitInto(named.id, named.id, named.id, named.id))
			l.eventually("it crashes", func() bool { return len(l.up()) == 2 })
			l.start(named.id)
			l.wantPiecesToWork()
			for _, key := range pieceKeys {
				if term := l.leader(key).owner(key).group.Term(); term <= bornTerm {
					t.Errorf("the piece at %q is led in term %d", key, term)
				}
			}
		})
	}
}

func TestANamedLeaderThatIsLateYieldsToTheOneElectedMeanwhile(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	l.fillPieces()
	late, released := l.followers("a")[0], make(chan struct{})
	l.onPoint.Store(new(func(n *labNode, point CrashPoint) {
		if n == late && point == afterSplit {
			<-released
		}
	}))
	release := sync.OnceFunc(func() { close(released) })
	defer release()
	l.change("a", splitInto(late.id))
	l.put("g", "meanwhile")
	release()
	l.eventually("the late node has the piece", func() bool { _, has := late.status(11); return has })
	if got := l.await(late.submit(getOp("g"))); got.Code == pb.Code_CODE_OK && string(got.Value) != "meanwhile" {
		t.Errorf("the late node reads %q", got.Value)
	}
	l.put("h", "afterwards")
	l.wantValue("g", "meanwhile")
	l.wantAgreement("g")
}

func TestASplitWithABadPieceMakesNone(t *testing.T) {
	l := startLab(t, 1)
	for name, spoil := range map[string]func([]*peerpb.Piece){
		"out of order":  slices.Reverse[[]*peerpb.Piece],
		"outside":       func(pieces []*peerpb.Piece) { pieces[1].Start = []byte(keyspace.UserRange.End) },
		"a repeated id": func(pieces []*peerpb.Piece) { pieces[1].Partition = pieces[0].Partition },
	} {
		request := splitInto(1, 1)
		spoil(request.GetMultiSplit().Pieces)
		if got := l.try("a", request); got.Outcome != peerpb.ChangeResponse_OUTCOME_REFUSED || len(l.leader("a").Statuses()) != 1 {
			t.Errorf("%s: the split gave %v", name, got)
		}
	}
}

func TestALargePartitionIsCopiedByAFollowerInTwoEntries(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	for _, key := range pieceKeys {
		l.put(key, strings.Repeat("v", leastDelegatedBytes/3))
	}
	l.settle("a")
	leader := l.leader("a")
	l.eventually("its size is known", func() bool { status, _ := leader.status(first); return status.SizeBytes >= leastDelegatedBytes })
	var sender atomic.Pointer[labNode]
	l.onPoint.Store(new(func(n *labNode, point CrashPoint) {
		if point == sendingSnapshot {
			sender.CompareAndSwap(nil, n)
		}
	}))
	l.start(4)
	l.eventually("all nodes are linked to the new one", func() bool {
		return !slices.ContainsFunc(l.up(), func(n *labNode) bool { return n.id != 4 && !n.config.Transport.Alive(4) })
	})
	added, promoted := l.change("a", addLearner(4)), l.change("a", promote(4))
	if promoted.Index != added.Index+1 || sender.Load() == nil || sender.Load() == leader {
		t.Errorf("the changes are entries %d and %d; the leader sent the snapshot: %t", added.Index, promoted.Index, sender.Load() == leader)
	}
	l.wantAgreement("a")
}

// Raft counts a learner's snapshot as a copy of the leader's log once the entry that promotes it is
// appended. A deposed leader could then commit entries that its successor has replaced.
func TestADeposedLeaderDoesNotTakeAFollowersSnapshotForItsOwnLog(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	l.fillPieces()
	deposed, others := l.leader("a"), l.followers("a")
	r := deposed.owner("a")
	term := uint64(r.group.Term())
	l.tamper(func(to keyspace.NodeID, m *peerpb.Message) { // no replica has the id 0
		if heartbeat := m.GetGroupHeartbeat(); heartbeat != nil && (to == deposed.id || heartbeat.Term == term) {
			heartbeat.ToReplica = 0
		} else if to == deposed.id || m.GetAppend() != nil && m.Term == term {
			m.ToReplica = 0
		}
	})
	const uncommitted = 20
	applied := r.state.Load().Applied
	for range uncommitted {
		r.tasks.Spawn(func() { _ = r.changer.proposer.proposeEmpty() })
	}
	l.eventually("the logs have parted", func() bool {
		return r.group.LastIndex() >= applied+uncommitted && !slices.ContainsFunc(others, func(n *labNode) bool {
			return uint64(n.owner("a").state.Load().AppliedTerm) <= term
		})
	})
	to, _ := r.state.Load().On(others[1].id)
	if index, err := deposed.askToCopy(r.ctx, r, others[0].id, to); !errors.Is(err, errNotLeader) {
		t.Errorf("a leader that has applied entry %d got a snapshot at %d, with error %v", applied, index, err)
	}
}
