package partition

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/storage"
)

// These tests run one replica of three, and play the other two by hand.

var (
	second = keyspace.Replica{Node: 2, ID: 1}
	third  = keyspace.Replica{Node: 3, ID: 1}
)

// born is the index at which a partition begins, in term 1.
var born = uint64(fsm.Newborn(keyspace.Descriptor{}).Applied)

func startAlone(t *testing.T) (*lab, *labNode) {
	l := newLab(t, 1, 2, 3)
	return l, l.start(1)
}

// entries returns entries of one term, each of which puts a value in the key "k".
func (l *lab) entries(term uint64, values ...string) (entries []*peerpb.LogEntry) {
	for _, value := range values {
		entries = append(entries, l.entry(term, new(peerpb.Command), l.putOp("k", value)))
	}
	return entries
}

func (l *lab) entry(term uint64, command *peerpb.Command, ops ...*peerpb.Op) *peerpb.LogEntry {
	command.Time = time.Now().UnixNano()
	data, err := encodeEntry(command, ops)
	l.check(err)
	return &peerpb.LogEntry{Term: term, Data: data}
}

func (l *lab) append(n *labNode, term keyspace.Term, a *peerpb.Append) {
	l.t.Helper()
	if _, answer := n.owner("k").group.Receive(second, &peerpb.Message{Term: uint64(term), Body: &peerpb.Message_Append{Append: a}}); !answer.Ok {
		l.t.Fatalf("the append after entry %d was refused: %v", a.PreviousIndex, answer)
	}
}

func (l *lab) awaitStored(n *labNode, key, value string) {
	l.t.Helper()
	l.eventually(fmt.Sprintf("node %d has %s = %q", n.id, key, value), func() bool { return n.stored(key) == value })
}

// playedSnapshot is a sender that has said all it has to say.
type playedSnapshot struct{ chunks []*peerpb.SnapshotChunk }

func (s *playedSnapshot) Send(*peerpb.SnapshotReply) error { return nil }

func (s *playedSnapshot) Recv() (*peerpb.SnapshotChunk, error) {
	if len(s.chunks) == 0 {
		return nil, io.EOF
	}
	next := s.chunks[0]
	s.chunks = s.chunks[1:]
	return next, nil
}

// snapshot returns one in which the key "k" has a value.
func (l *lab) snapshot(d keyspace.Descriptor, index uint64, term keyspace.Term, value string) *playedSnapshot {
	store := l.openStore(9)
	b := store.NewBatch()
	b.Set(address("k"), storage.Record{Value: []byte(value), Version: 1})
	b.Commit(false)
	view, last := store.View(), new(peerpb.SnapshotChunk)
	last.Rows = bytes.Join(slices.Collect(view.Chunks(d.Range)), nil)
	last.Checksum = new(crc32.Checksum(last.Rows, crc32.MakeTable(crc32.Castagnoli)))
	view.Close()
	l.check(store.Close())
	state := fsm.State{Descriptor: d, Applied: keyspace.Index(index), AppliedTerm: term}
	return &playedSnapshot{[]*peerpb.SnapshotChunk{{Header: &peerpb.SnapshotHeader{ToReplica: 1, State: state.Proto()}}, last}}
}

func TestAppendsGoOnAfterASnapshot(t *testing.T) {
	for name, c := range map[string]struct {
		logEntries int
		previous   uint64 // of the next append, past the birth
	}{
		"the log ends before it":              {2, 5},
		"a deposed leader's log runs past it": {9, 5},
		"the append begins inside it":         {0, 3},
	} {
		t.Run(name, func(t *testing.T) {
			l, n := startAlone(t)
			l.append(n, 2, &peerpb.Append{PreviousIndex: born, PreviousTerm: 1, Entries: l.entries(2, slices.Repeat([]string{"overruled"}, c.logEntries)...)})
			l.check(n.installer.receive(l.snapshot(descriptorOn(1, 2, 3), born+5, 3, "snapshot")))
			r := n.owner("k")
			state := r.state.Load()
			if last, _ := r.group.Log.Last(); n.stored("k") != "snapshot" || last > state.Applied || uint64(state.Applied) != born+5 || state.AppliedTerm != 3 {
				t.Errorf("the key is %q, the log ends at %d, and the state at %d in term %d", n.stored("k"), last, state.Applied, state.AppliedTerm)
			}
			values := append(slices.Repeat([]string{"in the snapshot"}, int(5-c.previous)), "later")
			l.append(n, 3, &peerpb.Append{PreviousIndex: born + c.previous, PreviousTerm: 3, Commit: born + 6, Entries: l.entries(3, values...)})
			l.awaitStored(n, "k", "later")
		})
	}
}

func TestSnapshotKeepsAcknowledgedEntriesThatFollowIt(t *testing.T) {
	l, n := startAlone(t)
	l.append(n, 2, &peerpb.Append{PreviousIndex: born, PreviousTerm: 1, Entries: l.entries(2, "one", "two", "three")})
	l.check(n.installer.receive(l.snapshot(descriptorOn(1, 2, 3), born+2, 2, "two")))
	l.append(n, 2, &peerpb.Append{PreviousIndex: born + 3, PreviousTerm: 2, Commit: born + 3})
	l.awaitStored(n, "k", "three")
}

func TestBadSnapshotsChangeNothing(t *testing.T) {
	l, n := startAlone(t)
	d := descriptorOn(1, 2, 3)
	l.append(n, 2, &peerpb.Append{PreviousIndex: born, PreviousTerm: 1, Commit: born + 2, Entries: l.entries(2, "one", "two")})
	l.settleAt(n, born+2)
	l.check(n.installer.receive(l.snapshot(d, born+1, 2, "older")))

	damaged, cutShort, child := l.snapshot(d, born+5, 2, "damaged"), l.snapshot(d, born+5, 2, "cut short"), d
	damaged.chunks[1].Rows[len(damaged.chunks[1].Rows)-1]++
	cutShort.chunks[1].Checksum = nil
	child.ID, child.Epoch, child.Range.Start = 3, 2, address("c")
	for want, played := range map[string]*playedSnapshot{
		"checksum":                      damaged,
		"EOF":                           cutShort,
		"overlaps":                      l.snapshot(child, born+5, 2, "of a child whose split is not applied here"),
		"before this replica was added": l.snapshot(descriptorOn(2, 3), born+5, 2, "early"),
	} {
		if err := n.installer.receive(played); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	if n.stored("k") != "two" || n.Counters().Snapshots != 0 {
		t.Errorf("the key is %q after %d snapshots", n.stored("k"), n.Counters().Snapshots)
	}
}

func (l *lab) settleAt(n *labNode, index uint64) {
	l.t.Helper()
	l.eventually("the entries are applied", func() bool { status, _ := n.status(first); return uint64(status.applied) == index })
}

func TestVoteCastBeforeASplitIsAppliedIsKept(t *testing.T) {
	l, n := startAlone(t)
	const child = 3
	grants := func(candidate keyspace.Replica) bool {
		_, answer := n.topology.findOrStart(child, 1).group.Receive(candidate, &peerpb.Message{Term: 2, Body: &peerpb.Message_Vote{Vote: &peerpb.Vote{Stage: peerpb.Vote_STAGE_VOTE, LastIndex: born, LastTerm: 1}}})
		return answer.Ok
	}
	if !grants(second) {
		t.Fatal("a replica that is yet to be born did not vote")
	}
	split := &peerpb.Command{Change: &peerpb.Command_Split{Split: &peerpb.Split{Epoch: 1, At: []byte(address("m")), Child: child}}}
	l.append(n, 2, &peerpb.Append{PreviousIndex: born, PreviousTerm: 1, Commit: born + 1, Entries: []*peerpb.LogEntry{l.entry(2, split)}})
	l.eventually("the child is born", func() bool { _, ok := n.status(child); return ok })
	if grants(third) {
		t.Error("the child voted twice in one term")
	}
	l.crash(n)
	if n = l.start(1); grants(third) || !grants(second) {
		t.Error("the child forgot its vote in a crash")
	}
}

func TestOnlyARunningReplicaConfirmsATerm(t *testing.T) {
	l, n := startAlone(t)
	l.append(n, 5, &peerpb.Append{PreviousIndex: born, PreviousTerm: 1})
	got := n.inbox.answerTermCheck(&peerpb.TermCheck{Groups: []*peerpb.GroupHeartbeat{
		{Partition: uint64(first), ToReplica: 1, Term: 5},
		{Partition: uint64(first), ToReplica: 1, Term: 4},
		{Partition: uint64(first), ToReplica: 2, Term: 5},
		{Partition: 77, ToReplica: 1, Term: 5},
	}}).Confirmed
	if want := []bool{true, false, false, false}; !slices.Equal(got, want) {
		t.Errorf("confirmed %v, want %v", got, want)
	}
}
