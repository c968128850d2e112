package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/wait"
	"github.com/heatsink-kv/heatsink/storage"
)

// A checkpoint keeps replaced data on disk, so a node has few of them, and none for ever.
const (
	MaxSessions = 8
	maxLife     = 6 * time.Hour
)

var (
	errReleased = errors.New("the pinned data has been released")
	errTooOld   = fmt.Errorf("a node keeps data pinned for at most %s", maxLife)
)

// Node keeps the checkpoints of one node. It is safe for concurrent use.
type Node struct {
	ID    keyspace.NodeID
	Store *storage.Store
	Tasks *wait.Tasks
	Now   func() storage.Timestamp
	// Leaders returns the replicas that hold part of a range of users' data, and believe that they lead.
	Leaders func(keyspace.Range) []Replica

	sessions atomic.Int32
}

// Session is one backup's hold on this node. Its work is done by one of the node's tasks, so that the
// checkpoint is released before the store closes.
type Session struct {
	ctx   context.Context
	calls chan call
}

type call struct {
	request *peerpb.CheckpointRequest
	answer  chan<- result
}

type result struct {
	reply *peerpb.CheckpointReply
	err   error
}

// Open returns a session that lasts until the context ends.
func (n *Node) Open(ctx context.Context) (*Session, error) {
	if n.sessions.Add(1) > MaxSessions {
		n.sessions.Add(-1)
		return nil, fmt.Errorf("it takes part in %d backups already", MaxSessions)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, maxLife, errTooOld)
	stop := context.AfterFunc(n.Tasks.Context(), cancel)
	s := &Session{ctx: ctx, calls: make(chan call)}
	n.Tasks.Spawn(func() { // if the node is closing, so is the session
		defer n.sessions.Add(-1)
		defer stop()
		defer cancel()
		s.serve(&checkpoint{node: n})
	})
	return s, nil
}

func (s *Session) serve(c *checkpoint) {
	defer c.close()
	for {
		select {
		case call := <-s.calls:
			reply, err := c.answer(s.ctx, call.request)
			if call.answer <- (result{reply, err}); err != nil {
				return
			}
		case <-s.ctx.Done():
			return
		}
	}
}

// Ask carries out one step. An error ends the session.
func (s *Session) Ask(request *peerpb.CheckpointRequest) (*peerpb.CheckpointReply, error) {
	answers := make(chan result, 1)
	select {
	case s.calls <- call{request, answers}:
		answer := <-answers
		return answer.reply, answer.err
	case <-s.ctx.Done():
	}
	if errors.Is(context.Cause(s.ctx), errTooOld) {
		return nil, errTooOld
	}
	return nil, errReleased
}
