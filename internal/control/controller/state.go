package controller

import (
	"context"
	"errors"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// stateStore writes the cluster state to the system partition. Each write is conditional on the
// version of the last one, so it fails if any other controller has written in between.
type stateStore struct {
	term    *term
	records metastore.Records
	view    *view
	events  *eventLog
	stored  func(*peerpb.ClusterState) // is given each state once it is stored

	writing sync.Mutex // held over a change of the state; guards version
	version metastore.Version
}

// fence reads the state and writes it back with a new raft term, so that any later write by an
// earlier controller fails. Nothing else uses the view yet.
func (s *stateStore) fence(raftTerm keyspace.Term, local func() *peerpb.ClusterState) (err error) {
	if s.view.state, s.version, err = s.records.State(s.term.ctx); err != nil {
		return err
	}
	if s.version == 0 {
		s.view.state = local() // this node has just founded the cluster
	}
	if s.view.state.GetTerm() > uint64(raftTerm) {
		return ErrDeposed
	}
	return s.update(func(state *peerpb.ClusterState) error {
		state.Term = uint64(raftTerm)
		return nil
	})
}

// checkTerm fails, and stops this controller, if another one has taken over. It relies on no timer.
func (s *stateStore) checkTerm(ctx context.Context) error {
	stored, _, err := s.records.State(ctx)
	if err == nil && stored.GetTerm() != s.view.currentState().GetTerm() {
		s.term.stop(ErrDeposed)
		return ErrDeposed
	}
	return err
}

// amend changes a copy of the state, stores it, and then emits the events that change has returned.
// If change returns an error, nothing has changed, and amend returns that error unless it is
// errUnchanged. After a failed write the controller cannot know what is stored, so it stops, and a
// new one reads the records again.
func (s *stateStore) amend(change func(*peerpb.ClusterState) ([]metastore.Event, error)) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	state := proto.CloneOf(s.view.currentState())
	events, err := change(state)
	if errors.Is(err, errUnchanged) {
		return nil
	} else if err != nil {
		return err
	}
	state.Revision++
	version, err := s.records.SetState(s.term.ctx, state, s.version)
	if err != nil {
		s.term.stop(err)
		return status.Errorf(codes.Unavailable, "the controller has stopped: %v", err)
	}
	s.version = version
	s.view.mu.Lock()
	s.view.state, s.view.settings = state, metastore.Settings(state)
	s.view.mu.Unlock()
	s.stored(state)
	s.events.emit(events...)
	return nil
}

// errUnchanged ends a change of the state that has nothing to do.
var errUnchanged = errors.New("nothing to change")

// update is like amend, for a change whose events are known beforehand.
func (s *stateStore) update(change func(*peerpb.ClusterState) error, events ...metastore.Event) error {
	return s.amend(func(state *peerpb.ClusterState) ([]metastore.Event, error) { return events, change(state) })
}

// review is like amend, for a change that has done nothing unless it returns events.
func (s *stateStore) review(change func(*peerpb.ClusterState) []metastore.Event) error {
	return s.amend(func(state *peerpb.ClusterState) ([]metastore.Event, error) {
		if events := change(state); len(events) > 0 {
			return events, nil
		}
		return nil, errUnchanged
	})
}
