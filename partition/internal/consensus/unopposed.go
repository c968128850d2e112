package consensus

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// A split can name the first leader of a new partition, which then leads without an election. The
// partition is born in a term that belongs to that leader. Raft's guarantees hold because:
//
//   - no other replica can campaign in that term. One that has data starts in that term at the
//     earliest, and so campaigns in a later one. One that has no data never campaigns;
//   - the leader's log lacks nothing, since no earlier term has any entries;
//   - the leader takes the term only once. It is named only to the replica that the split itself starts,
//     after the split has been synced. After a restart it is a replica like the others.
//
// If the named replica does not take its term, the others miss its heartbeats and hold an ordinary election.

// unopposed is the term that a replica may lead without asking for votes. It is zero for most replicas.
type unopposed struct {
	term keyspace.Term
	// bornAt is the uptime at which the replica started.
	bornAt time.Duration
}

// expectFirstLeader prepares a replica for the leader that its split has named, if there is one. It
// returns the lowest term that raft may start in.
func (g *Group) expectFirstLeader(born State) keyspace.Term {
	switch first, named := born.On(g.config.FirstLeader); {
	case !named:
	case first == g.self:
		g.Elections.unopposed = unopposed{born.AppliedTerm, g.uptime()}
		return born.AppliedTerm - 1 // a campaign raises the term by one
	default:
		g.Heartbeats.leader.Store(&leader{Replica: first, term: born.AppliedTerm})
	}
	return born.AppliedTerm
}

// justBorn reports whether the other replicas may still be applying the split. One that has no data yet
// then needs no snapshot.
func (e *Elections) justBorn() bool {
	return e.unopposed.term != 0 && e.uptime()-e.unopposed.bornAt < ElectionAllowance
}
