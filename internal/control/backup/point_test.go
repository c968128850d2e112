package backup

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

func owning(start, end keyspace.Address) checkpoint {
	return checkpoint{Descriptor: keyspace.Descriptor{Range: keyspace.Range{Start: start, End: end}}}
}

func TestCheckpointsMustOwnEachAddressOnce(t *testing.T) {
	within := keyspace.Range{Start: "b", End: "y"}
	for _, story := range []struct {
		checkpoints []checkpoint
		want        string
	}{
		{[]checkpoint{owning("m", "z"), owning("a", "m")}, ""},
		{[]checkpoint{owning("b", "y")}, ""},
		{nil, "no leader"},
		{[]checkpoint{owning("c", "z")}, "no leader"},
		{[]checkpoint{owning("a", "x")}, "no leader"},
		{[]checkpoint{owning("a", "k"), owning("m", "z")}, "no leader"},
		{[]checkpoint{owning("a", "z"), owning("m", "z")}, "overlap"},
		{[]checkpoint{owning("a", "z"), owning("a", "z")}, "overlap"},
	} {
		if err := checkTiling(story.checkpoints, within); (err == nil) != (story.want == "") || err != nil && !strings.Contains(err.Error(), story.want) {
			t.Errorf("%v gave %v, want %q", story.checkpoints, err, story.want)
		}
	}
}

// script is two nodes that lead a half each, and fail as they are told to.
type script struct {
	mu     sync.Mutex
	steps  []peerpb.CheckpointRequest_Step
	opened []context.Context
	// spoil may change the reply of node 2.
	spoil func(step peerpb.CheckpointRequest_Step, reply *peerpb.CheckpointReply) error
}

func (s *script) pointMaker() pointMaker {
	halves := map[keyspace.NodeID]checkpoint{1: owning("a", "m"), 2: owning("m", "z")}
	open := func(ctx context.Context, node keyspace.NodeID) (*holder, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.opened = append(s.opened, ctx)
		return &holder{node, func(request *peerpb.CheckpointRequest) (reply *peerpb.CheckpointReply, err error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.steps = append(s.steps, request.Step)
			reply = &peerpb.CheckpointReply{States: []*peerpb.ReplicaState{{Partition: halves[node].Proto()}}}
			if node == 2 {
				err = s.spoil(request.Step, reply)
			}
			return reply, err
		}}, nil
	}
	return pointMaker{ranges: []keyspace.Range{{Start: "a", End: "z"}}, nodes: func() []keyspace.NodeID { return []keyspace.NodeID{1, 2} }, open: open}
}

func TestAPointNeedsNoLeaderBetweenItsRanges(t *testing.T) {
	maker := new(script).pointMaker()
	maker.ranges = []keyspace.Range{{Start: "b", End: "c"}, {Start: "d", End: "e"}, {Start: "x", End: "y"}}
	led := map[keyspace.NodeID]checkpoint{1: owning("a", "f"), 2: owning("w", "z")}
	maker.open = func(_ context.Context, node keyspace.NodeID) (*holder, error) {
		return &holder{node, func(request *peerpb.CheckpointRequest) (*peerpb.CheckpointReply, error) {
			if request.Step == peerpb.CheckpointRequest_STEP_FIND && !led[node].Range.Contains(keyspace.Address(request.Start)) {
				return new(peerpb.CheckpointReply), nil
			}
			return &peerpb.CheckpointReply{States: []*peerpb.ReplicaState{{Partition: led[node].Proto()}}}, nil
		}}, nil
	}
	made, _, err := maker.attempt(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer made.release()
	if len(made.checkpoints) != 2 {
		t.Errorf("the point has %d checkpoints of 2 partitions", len(made.checkpoints))
	}
}

func TestSpoiltAttemptIsReleasedAndMadeAgain(t *testing.T) {
	const find, pause, check = peerpb.CheckpointRequest_STEP_FIND, peerpb.CheckpointRequest_STEP_PAUSE, peerpb.CheckpointRequest_STEP_CHECK
	split := func(reply *peerpb.CheckpointReply) error {
		reply.States[0].Partition.End = []byte("x")
		return nil
	}
	fail := func(*peerpb.CheckpointReply) error { return errors.New("it changed") }
	whole := []peerpb.CheckpointRequest_Step{find, find, pause, pause, check, check}
	for _, story := range []struct {
		at    peerpb.CheckpointRequest_Step
		spoil func(*peerpb.CheckpointReply) error
	}{{find, split}, {pause, split}, {pause, fail}, {check, fail}} {
		s, spoilt := new(script), false
		s.spoil = func(step peerpb.CheckpointRequest_Step, reply *peerpb.CheckpointReply) error {
			if step != story.at || spoilt {
				return nil
			}
			spoilt = true
			return story.spoil(reply)
		}
		made, err := s.pointMaker().create(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		if want := slices.Concat(whole[:2*story.at], whole); !slices.Equal(s.steps, want) {
			t.Errorf("spoilt at %s, the steps were %v, want %v", story.at, s.steps, want)
		}
		if s.opened[0].Err() == nil || s.opened[2].Err() != nil {
			t.Errorf("spoilt at %s, the attempts' checkpoints ended with %v and %v", story.at, s.opened[0].Err(), s.opened[2].Err())
		}
		made.release()
	}
}
