package consensus

import (
	"errors"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

func TestRaftCannotReadTheStoreOnceItsGroupHasStopped(t *testing.T) {
	withOneOfThree(t, func(c *cluster, n *testNode) {
		n.append(2, &peerpb.Append{PreviousIndex: born, PreviousTerm: 1, Entries: entries(2, "melon")})
		n.crash()
		n = c.start(1) // so that the entry is in the store, and not in memory
		var entry raft.Log
		if err := n.group().raftLog.GetLog(born+1, &entry); err != nil {
			c.t.Errorf("a running group cannot read its entry: %v", err)
		}
		n.crash()
		if err := n.group().raftLog.GetLog(born+1, &entry); !errors.Is(err, raft.ErrLogNotFound) {
			c.t.Errorf("a read after the store was closed gave %v", err)
		}
	})
}
