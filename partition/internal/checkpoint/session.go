package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/storage"
)

// A checkpoint keeps replaced data on disk, so a node has few of them, and none for ever.
const (
	MaxSessions = 8
	maxLife     = 6 * time.Hour
)

var (
	errReleased = errors.New("the checkpoint has been released")
	errTooOld   = fmt.Errorf("a node keeps a checkpoint for at most %s", maxLife)
)

// Node keeps the checkpoints of one node. It is safe for concurrent use.
type Node struct {
	ID    keyspace.NodeID
	Store *storage.Store
	Tasks *syncx.Tasks
	Now   func() storage.Timestamp
	// Leaders returns the replicas that hold part of a range of users' data, and believe that they lead.
	Leaders func(keyspace.Range) []Replica

	sessions atomic.Int32
}

// Session is one backup's hold on this node.
type Session struct {
	ctx context.Context
	end context.CancelFunc
	// mu is held during a step, and to release the checkpoint once ctx has ended.
	mu         sync.Mutex
	checkpoint checkpoint
}

// Open returns a session that lasts until the context ends.
func (n *Node) Open(ctx context.Context) (*Session, error) {
	if n.sessions.Add(1) > MaxSessions {
		n.sessions.Add(-1)
		return nil, fmt.Errorf("it takes part in %d backups already", MaxSessions)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, maxLife, errTooOld)
	s := &Session{ctx: ctx, end: cancel, checkpoint: checkpoint{node: n}}
	// The node waits for its tasks, so the checkpoint is released before the store closes.
	running := n.Tasks.Spawn(func() {
		defer n.sessions.Add(-1)
		defer context.AfterFunc(n.Tasks.Context(), cancel)()
		<-ctx.Done()
		s.mu.Lock()
		defer s.mu.Unlock()
		if data := s.checkpoint.data; data != nil {
			data.Close()
		}
	})
	if !running {
		cancel()
	}
	return s, nil
}

// Ask carries out one step. An error ends the session.
func (s *Session) Ask(request *peerpb.CheckpointRequest) (*peerpb.CheckpointReply, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cause := context.Cause(s.ctx); errors.Is(cause, errTooOld) {
		return nil, errTooOld
	} else if cause != nil {
		return nil, errReleased
	}
	reply, err := s.checkpoint.answer(s.ctx, request)
	if err != nil {
		s.end()
	}
	return reply, err
}
