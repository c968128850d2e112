package partition

import (
	"context"
	"errors"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/checkpoint"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func backupStep(step peerpb.CheckpointRequest_Step) *peerpb.CheckpointRequest {
	return &peerpb.CheckpointRequest{Step: step, Start: []byte(keyspace.UserRange.Start), End: []byte(keyspace.UserRange.End)}
}

// pause takes the leader of a key through the first pass.
func (l *lab) pause(ctx context.Context, key string) *checkpoint.Session {
	l.t.Helper()
	session, err := l.leader(key).OpenCheckpoint(ctx)
	l.check(err)
	for _, step := range []peerpb.CheckpointRequest_Step{peerpb.CheckpointRequest_STEP_FIND, peerpb.CheckpointRequest_STEP_PAUSE} {
		reply, err := session.Ask(backupStep(step))
		if l.check(err); len(reply.States) != 1 {
			l.t.Fatalf("%s gave %v", step, reply)
		}
	}
	return session
}

func TestCheckpointedKeysStayAsTheyWere(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	l.put("k", "old")
	session := l.pause(t.Context(), "k")
	l.wantValue("k", "old") // reads go on
	_, err := session.Ask(backupStep(peerpb.CheckpointRequest_STEP_CHECK))
	l.check(err)
	l.put("k", "new")
	l.put("later", "new")
	reply, err := session.Ask(backupStep(peerpb.CheckpointRequest_STEP_READ))
	l.check(err)
	if got := reply.Page.Entries; len(got) != 1 || keyspace.Address(got[0].Key) != address("k") || string(got[0].Value) != "old" {
		t.Errorf("got %v", got)
	}
}

func TestCheckFailsIfAnythingCameBetweenThePasses(t *testing.T) {
	for name, story := range map[string]struct {
		between func(*lab)
		want    error
	}{
		"a write, once the pause has lapsed": {func(l *lab) { l.put("k", "new") }, checkpoint.ErrAltered},
		"a split":                            {func(l *lab) { l.change("k", splitAt("m", 9)) }, checkpoint.ErrAltered},
		"another leader": {func(l *lab) {
			l.change("k", lead(l.followers("k")[0].config.Node))
		}, errNotLeader},
	} {
		t.Run(name, func(t *testing.T) {
			l := startLab(t, 1, 2, 3)
			l.put("k", "old")
			l.settle("k")
			session := l.pause(t.Context(), "k")
			story.between(l)
			if _, err := session.Ask(backupStep(peerpb.CheckpointRequest_STEP_CHECK)); !errors.Is(err, story.want) {
				t.Errorf("the check gave %v, want %v", err, story.want)
			}
			if reply, err := session.Ask(backupStep(peerpb.CheckpointRequest_STEP_READ)); err == nil {
				t.Errorf("what failed its check was read: %v", reply)
			}
		})
	}
}

func TestLeaderThatNoMajorityConfirmsFailsTheCheck(t *testing.T) {
	l := startLab(t, 1, 2, 3)
	l.put("k", "old")
	session := l.pause(t.Context(), "k")
	l.tamper(func(_ keyspace.NodeID, m *peerpb.Message) { withhold(m) })
	if _, err := session.Ask(backupStep(peerpb.CheckpointRequest_STEP_CHECK)); err == nil {
		t.Error("the check passed, though a successor may have taken writes")
	}
}

func TestCheckpointsAreFewAndGoWithTheirCaller(t *testing.T) {
	l := startLab(t, 1)
	l.put("k", "old")
	n := l.leader("k")
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	l.pause(ctx, "k")
	for range checkpoint.MaxSessions - 1 {
		_, err := n.OpenCheckpoint(ctx)
		l.check(err)
	}
	if _, err := n.OpenCheckpoint(ctx); err == nil {
		t.Error("a session past the limit was opened")
	}
	waiting := n.submit(l.putOp("k", "new"))
	leave()
	if got := l.await(waiting); got.Code != pb.Code_CODE_OK {
		t.Errorf("the write that waited gave %v", got)
	}
	for range checkpoint.MaxSessions {
		l.eventually("a session is released", func() bool { _, err := n.OpenCheckpoint(t.Context()); return err == nil })
	}
}
