package controller

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement/reason"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// These bound the state, which every node gets whole.
	maxTokens      = 1000
	maxAccessBytes = 256 << 10
	// confirmTimeout is how long a change of the tokens waits for nodes that seem alive.
	confirmTimeout = 5 * time.Second
)

// Tokens keeps the access tokens. The state holds only the hash of each token's secret.
type Tokens struct {
	term  *term
	view  *view
	store *stateStore
	// usesStored is when the times of use were last written. The goroutine that calls reconcile owns it.
	usesStored time.Time
}

// List returns the tokens in order of name, with the latest uses that nodes have reported.
func (t *Tokens) List() []*pb.Token {
	access, now := proto.CloneOf(t.view.currentState().GetAccess()), t.term.now()
	takeUses(access, t.reportedUses())
	endSecrets(access, now)
	return slicex.Map(access.GetTokens(), describeToken)
}

// Create stores a token. A repeat with the same hash changes nothing.
func (t *Tokens) Create(ctx context.Context, token *pb.Token, hash []byte) (*pb.CreateTokenResponse, error) {
	stored := &peerpb.StoredToken{Token: proto.CloneOf(token), SecretSha256: hash}
	now := t.term.now()
	stored.Token.CreateTime, stored.Token.ExpireTime = timestamppb.New(now), expiryOf(token, now)
	err := t.store.update(func(state *peerpb.ClusterState) (err error) {
		state.Access, err = withToken(state.GetAccess(), stored)
		return err
	}, by(ctx, about("token", "token "+token.GetName(), "An operator created it. %s", lasting(token))))
	if err != nil {
		return nil, err
	}
	return &pb.CreateTokenResponse{Token: stored.Token, UnconfirmedNodes: t.confirm(ctx)}, nil
}

// Rotate gives a token a new secret, and lets its earlier ones work for an overlap. If lifetime is nil,
// the token keeps the one that it has. A repeat with the same hash changes nothing.
func (t *Tokens) Rotate(ctx context.Context, name string, hash []byte, overlap time.Duration, lifetime *durationpb.Duration) (*pb.RotateTokenResponse, error) {
	var stored *peerpb.StoredToken
	err := t.store.amend(func(state *peerpb.ClusterState) ([]metastore.Event, error) {
		at, found := findToken(state.GetAccess(), name)
		if !found {
			return nil, noSuchToken(name)
		}
		now := t.term.now()
		stored = state.Access.Tokens[at]
		takeUses(state.Access, t.reportedUses())
		if err := rotate(stored, hash, now, overlap, lifetime); err != nil {
			return nil, err
		}
		old := reason.Format("The old one no longer works.")
		if end := describeToken(stored).GetOverlapEndTime(); end != nil {
			old = reason.Format("The old one works for another %s.", settings.FormatDuration(end.AsTime().Sub(now).Round(time.Millisecond)))
		}
		return []metastore.Event{by(ctx, about("token", "token "+name, "An operator gave it a new secret. %s %s", old, lasting(stored.GetToken())))}, nil
	})
	if err != nil {
		return nil, err
	}
	return &pb.RotateTokenResponse{Token: describeToken(stored), UnconfirmedNodes: t.confirm(ctx)}, nil
}

// lasting says how long a token's new secret works. It is nil for a token that never expires.
func lasting(token *pb.Token) reason.Reason {
	if token.GetLifetime() == nil {
		return nil
	}
	return reason.Format("The token expires in %s.", settings.FormatDuration(token.GetLifetime().AsDuration()))
}

func noSuchToken(name string) error {
	return status.Errorf(codes.NotFound, "there is no token %s; `kvctl token list` shows them", name)
}

// Revoke removes a token.
func (t *Tokens) Revoke(ctx context.Context, name string) (*pb.RevokeTokenResponse, error) {
	err := t.store.update(func(state *peerpb.ClusterState) error {
		at, found := findToken(state.GetAccess(), name)
		if !found {
			return noSuchToken(name)
		}
		state.Access.Tokens = slices.Delete(state.Access.Tokens, at, at+1)
		return nil
	}, by(ctx, about("token", "token "+name, "An operator revoked it.")))
	if err != nil {
		return nil, err
	}
	return &pb.RevokeTokenResponse{UnconfirmedNodes: t.confirm(ctx)}, nil
}

func findToken(access *peerpb.Access, name string) (at int, found bool) {
	return slices.BinarySearchFunc(access.GetTokens(), name, func(stored *peerpb.StoredToken, name string) int {
		return strings.Compare(stored.GetToken().GetName(), name)
	})
}

func withToken(access *peerpb.Access, stored *peerpb.StoredToken) (*peerpb.Access, error) {
	tokens, name := access.GetTokens(), stored.GetToken().GetName()
	at, found := findToken(access, name)
	switch {
	case found && bytes.Equal(tokens[at].GetSecretSha256(), stored.GetSecretSha256()):
		return nil, errUnchanged
	case found:
		return nil, status.Errorf(codes.AlreadyExists, "there is already a token %s, and its secret cannot be shown again; choose another name, or give it a new secret with `kvctl token rotate`", name)
	case len(tokens) >= maxTokens:
		return nil, refusal("there are %d tokens, which is the limit; revoke one first", maxTokens)
	case proto.Size(access)+proto.Size(stored) > maxAccessBytes:
		return nil, refusal("the tokens, with the names of their tenants, would pass the limit of %d KiB; revoke one first", maxAccessBytes>>10)
	}
	return &peerpb.Access{Tokens: slices.Concat(tokens[:at], []*peerpb.StoredToken{stored}, tokens[at:])}, nil
}

// confirm waits until the nodes that can be reached have reported the present state,
// so that the caller's next call finds it in force. It returns those that have not.
func (t *Tokens) confirm(ctx context.Context) []uint64 {
	wait, revision := confirmTimeout, t.view.currentState().GetRevision()
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)/2) // leaves time to answer
	}
	t.term.await(ctx, wait, func() bool { return !slices.ContainsFunc(t.view.nodesBehind(revision), t.view.linked) })
	return slicex.Numbers[uint64](t.view.nodesBehind(revision))
}
