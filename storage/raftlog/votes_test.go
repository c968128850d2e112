package raftlog

import (
	"errors"
	"testing"

	"github.com/hashicorp/raft"
)

func wantVote(t *testing.T, v *Votes, term, voteTerm uint64, candidate string) {
	t.Helper()
	gotTerm, err1 := v.GetUint64([]byte(currentTermKey))
	gotVoteTerm, err2 := v.GetUint64([]byte(voteTermKey))
	gotCandidate, err3 := v.Get([]byte(candidateKey))
	check(t, errors.Join(err1, err2, err3))
	if gotTerm != term || gotVoteTerm != voteTerm || string(gotCandidate) != candidate {
		t.Errorf("in term %d with a vote for %q in term %d; want %d, %q, %d", gotTerm, gotCandidate, gotVoteTerm, term, candidate, voteTerm)
	}
}

func TestCrashBetweenTheHalvesOfAVoteLeavesTheOldVote(t *testing.T) {
	s := newCrashable(t)
	v := s.OpenVotes(2, 1, 1)
	check(t, v.SetUint64([]byte(voteTermKey), 4))
	check(t, v.Set([]byte(candidateKey), []byte("old")))
	check(t, v.SetUint64([]byte(currentTermKey), 5))
	check(t, v.SetUint64([]byte(voteTermKey), 5))
	check(t, s.OpenLog(3, 1).StoreLog(&raft.Log{Index: 11})) // another group syncs the shared log
	s.crash()
	wantVote(t, s.OpenVotes(2, 1, 1), 5, 4, "old")
}

func TestSeedingNeverLowersATermOrVote(t *testing.T) {
	s := newCrashable(t)
	v := s.OpenVotes(2, 1, 0)
	check(t, v.SetUint64([]byte(currentTermKey), 3))
	check(t, v.SetUint64([]byte(voteTermKey), 3))
	check(t, v.Set([]byte(candidateKey), []byte("quick")))
	s.crash()
	wantVote(t, s.OpenVotes(2, 1, 1), 3, 3, "quick")
	wantVote(t, s.OpenVotes(2, 1, 8), 8, 3, "quick")
	wantVote(t, s.OpenVotes(2, 2, 1), 1, 0, "")
}
