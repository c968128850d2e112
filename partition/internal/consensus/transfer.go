package consensus

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

const (
	// transferTimeout bounds each wait of a transfer, during which writes queue.
	transferTimeout = time.Second
	// handOverTimeout is how long a leader waits for the election that it has asked for.
	handOverTimeout = 3 * time.Second
)

// These errors say why a transfer failed.
var (
	ErrTargetBehind = errors.New("the target did not catch up")
	ErrTargetLost   = errors.New("the target did not win the election")
)

// Transfer hands the leadership to a voter. The caller proposes nothing meanwhile. Raft does not check
// that the target won, and refuses writes for long if it did not, so raft is asked only once the
// target has the whole log.
func (g *Group) Transfer(ctx context.Context, member keyspace.Replica) error {
	if !g.Followers.AwaitLog(ctx, member) {
		return ErrTargetBehind
	}
	g.Heartbeats.SendNow()
	g.Elections.HoldPolls(transferTimeout)
	if err := g.askToLead(ctx, member); err != nil {
		return err
	}
	// Hold the waiting writes until their refusal can name the new leader.
	g.AwaitFor(transferTimeout, func() bool { return g.Route().Leader != 0 })
	if g.Route().Leader != member.Node {
		return ErrTargetLost
	}
	return nil
}

// askToLead has raft tell a voter to call an election. Raft then refuses writes until it loses the
// lead or its slow timer ends. So if the voter's election does not come, this replica steps down by
// itself, even after its caller has left, and an ordinary election follows.
func (g *Group) askToLead(ctx context.Context, member keyspace.Replica) error {
	term, id := g.Term(), serverID(member)
	return g.outcome(ctx, func() raft.Future {
		overdue := time.AfterFunc(handOverTimeout, func() { g.Elections.stepDown(term) })
		defer overdue.Stop()
		transfer := g.raft().LeadershipTransferToServer(id, raft.ServerAddress(id))
		_ = transfer.Error() // outcome asks for it again
		return transfer
	})
}
