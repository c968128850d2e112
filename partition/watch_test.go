package partition

import (
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
)

// resetClockAt commits an entry as a leader would that alone has heard of two resets of the clock.
func (l *lab) resetClockAt(key string, command *peerpb.Command) {
	l.t.Helper()
	command.Version, command.Time, command.ClockEpoch = version.This.Newest.Field(), time.Now().UnixNano(), 2
	data, err := encodeEntry(command, nil)
	l.check(err)
	_, err = l.leader(key).owner(key).group.Propose(l.t.Context(), data)
	l.check(err)
}

// changesOf reads what has become of a key since a page or, given none, lists it.
func (l *lab) changesOf(key string, since *peerpb.ChangesResponse) (page *peerpb.ChangesResponse) {
	l.t.Helper()
	request := &peerpb.ChangesRequest{Start: []byte(address(key)), End: []byte(address(key).Next()), Fresh: true, List: since == nil}
	if since != nil {
		request.Since = []*peerpb.RangeRevision{since.Covered}
	}
	l.eventually("the leader answers", func() bool {
		page = l.leader(key).Changes(l.t.Context(), request)
		return page.Outcome != peerpb.ChangesResponse_OUTCOME_REFUSED
	})
	return page
}

func (l *lab) wantOneReset(key string, before *peerpb.ChangesResponse) {
	l.t.Helper()
	if page := l.changesOf(key, before); page.Outcome != peerpb.ChangesResponse_OUTCOME_FORGOTTEN {
		l.t.Errorf("a watch of %s is not reset: %v", key, page)
	}
	if page := l.changesOf(key, l.changesOf(key, nil)); page.Outcome != peerpb.ChangesResponse_OUTCOME_READ {
		l.t.Errorf("a watch of %s is reset again: %v", key, page)
	}
}

func TestAResetOfTheClockThatComesWithASplitResetsTheWatchesOfEveryPiece(t *testing.T) {
	l := startLab(t, 1)
	left, right := l.changesOf("a", nil), l.changesOf("z", nil)
	epoch, pieces := l.leader("a").owner("a").Route().Epoch, []*peerpb.Piece{{Start: []byte(address("m")), Partition: 3, Leader: 1}}
	l.resetClockAt("a", &peerpb.Command{Change: &peerpb.Command_MultiSplit{MultiSplit: &peerpb.MultiSplit{Epoch: uint64(epoch), Pieces: pieces}}})
	l.wantOneReset("a", left)
	l.wantOneReset("z", right)
}

func TestAResetOfTheClockThatComesWithAMergeResetsTheWatchesOfTheOtherHalf(t *testing.T) {
	for heard, other := range map[string]string{"a": "z", "z": "a"} {
		t.Run(heard, func(t *testing.T) {
			l := startLab(t, 1)
			l.change("a", splitAt("m", 3))
			before := l.changesOf(other, nil)
			l.resetClockAt(heard, new(peerpb.Command))
			l.change("a", l.merge())
			l.wantOneReset(other, before)
		})
	}
}

func TestANodeThatHasNotHeardOfAResetOfTheClockListsKeysThatLookExpiredToIt(t *testing.T) {
	l := startLab(t, 1)
	op := l.putOp("session", "v")
	op.Ttl = int64(time.Hour)
	l.do(op)
	l.resetClockAt("session", new(peerpb.Command))
	l.setClocks(2 * time.Hour)
	if page := l.changesOf("session", nil); len(page.Entries) != 1 || keyspace.Address(page.Entries[0].Key) != address("session") {
		t.Errorf("the listing is %v", page)
	}
}
